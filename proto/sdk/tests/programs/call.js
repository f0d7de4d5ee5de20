// call.js METHOD FIELDS OPTIONS: makes one call, and prints its answer or its error.
import { AgentHub, AgentHubError } from "agenthub";

const [method, fields, options] = process.argv.slice(2);
const { timeout, retry_for } = JSON.parse(options);
const hub = new AgentHub(process.env.AGENTHUB_URL, process.env.AGENTHUB_SECRET, {
  timeoutMs: timeout && timeout * 1000,
  retryForMs: retry_for && retry_for * 1000,
});
try {
  console.log(JSON.stringify(await hub[method](JSON.parse(fields))));
} catch (error) {
  if (!(error instanceof AgentHubError)) throw error;
  const { name, status, code, field, retryAfterMs } = error;
  console.log(JSON.stringify({ error: name, status, code, field, retry_after: retryAfterMs / 1000 }));
}
