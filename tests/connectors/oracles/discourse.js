// Discourse signs as GitHub does, so GitHub's own code can sign a body for it.
import { sign } from "@octokit/webhooks-methods";

const [secret, body] = process.argv.slice(2);
process.stdout.write(JSON.stringify(await sign(secret, body)));
