// GitHub's own signing code and example payloads.
//   verify SECRET BODY SIGNATURE   whether the signature is right
//   sign SECRET BODY               the signature
//   examples EVENT...              each event's payloads
import { createRequire } from "node:module";
import { sign, verify } from "@octokit/webhooks-methods";

function examples(...events) {
  const all = createRequire(import.meta.url)("@octokit/webhooks-examples");
  return Object.fromEntries(all.filter((it) => events.includes(it.name)).map((it) => [it.name, it.examples]));
}

const [command, ...rest] = process.argv.slice(2);
process.stdout.write(JSON.stringify(await { verify, sign, examples }[command](...rest)));
