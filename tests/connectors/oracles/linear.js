// Checks the stand-in's webhooks and the connector's queries with Linear's SDK, and prints what it saw.
import { readFileSync, readdirSync } from "node:fs";
import { LinearClient } from "@linear/sdk";
import { LinearWebhookClient } from "@linear/sdk/webhooks";
import { parse } from "graphql";

const { url, token, session, secret, hooks, requests } = JSON.parse(readFileSync(process.argv[2], "utf8"));

// The package has no schema, so this reads the types that were generated from it.
const dist = new URL(".", import.meta.resolve("@linear/sdk"));
const files = readdirSync(dist).filter((name) => name.endsWith(".d.mts"));
const source = files.map((name) => readFileSync(new URL(name, dist), "utf8")).join("\n");
const faults = [];

function fieldsOf(type) {
  const body = source.match(new RegExp(`^type ${type.replace("$", "\\$")}(?:\\$1)? = .*{\\n([^]*?)^};`, "m"))?.[1];
  const fields = [...(body ?? "").matchAll(/^ {2}(\w+)(\??): (?:\w+<)*([\w$]+)/gm)];
  return new Map(fields.map(([, name, optional, type]) => [name, { optional, type }]));
}

function checkValue(type, value) {
  const fields = fieldsOf(type);
  for (const [name, { optional }] of fields) if (!optional && value[name] == null) faults.push(`${type} needs ${name}`);
  for (const [name, inner] of Object.entries(value)) {
    const field = fields.get(name);
    if (!field) faults.push(`${type} has no ${name}`);
    else if (inner && typeof inner === "object" && field.type !== "Scalars") {
      for (const item of [inner].flat()) checkValue(field.type, item);
    }
  }
}

function checkSelection(type, { selections }, variables) {
  for (const { name, selectionSet, arguments: given } of selections) {
    const field = fieldsOf(type).get(name.value);
    if (!field) faults.push(`${type} has no ${name.value}`);
    else if (selectionSet) checkSelection(field.type, selectionSet, variables);
    const values = Object.fromEntries(given.map((it) => [it.name.value, variables[it.value.name.value]]));
    checkValue(`${type}${name.value[0].toUpperCase()}${name.value.slice(1)}Args`, values);
  }
}

const roots = new Set();
for (const { query, variables } of requests) {
  const [{ operation, selectionSet }] = parse(query).definitions;
  checkSelection(operation === "query" ? "Query" : "Mutation", selectionSet, variables);
  roots.add(selectionSet.selections[0].name.value);
}

const actions = new Set();
for (const { body, signature, at } of hooks) {
  // The verifier reads the clock, and this may start late.
  const now = Date.now;
  Date.now = () => at;
  const payload = new LinearWebhookClient(secret).parseData(Buffer.from(body), signature);
  Date.now = now;
  checkValue("AgentSessionEventWebhookPayload", payload);
  actions.add(payload.action);
}

const clientOf = (accessToken) => new LinearClient({ accessToken, apiUrl: `${url}/graphql` });
const client = clientOf(token);
const content = { type: "response", body: "From the SDK." };
const seen = {
  faults,
  roots: [...roots].sort(),
  actions: [...actions].sort(),
  me: (await client.viewer).displayName,
  created: (await client.createAgentActivity({ agentSessionId: session, content })).success,
  refusal: await clientOf("expired").viewer.catch((error) => error.type),
};
process.stdout.write(JSON.stringify(seen));
