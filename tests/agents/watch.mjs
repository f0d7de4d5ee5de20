// Watches a run with the official AG-UI client, which refuses events that break its protocol.
// Each event goes to stderr as it comes, and the messages that the client built to stdout at the end.
import { HttpAgent } from "@ag-ui/client";

const [url, token] = process.argv.slice(2);
const agent = new HttpAgent({ url, headers: { authorization: `Bearer ${token}` } });
let last;
await agent.runAgent({}, {
  onEvent({ event }) {
    last = event;
    console.error(JSON.stringify(event));
  },
});
console.log(JSON.stringify({ last, messages: agent.messages }));
