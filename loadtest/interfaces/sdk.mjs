// The TypeScript SDK's part of measure.py. Reads a job, and prints the milliseconds of each input.
import { json } from "node:stream/consumers";

import { AgentHub } from "../../proto/sdk/typescript/dist/index.js";

const { url, secret, call, inputs } = await json(process.stdin);
const hub = new AgentHub(url, secret);
const receive = hub.fetchHandler(() => {});
const calls = {
  notify: (comment) => hub.notify(comment),
  async receive({ body, headers }) {
    const answer = await receive(new Request(url, { method: "POST", body, headers }));
    if (!answer.ok) throw new Error(await answer.text());
  },
};

const times = [];
for (const input of inputs) {
  const start = performance.now();
  await calls[call](input);
  times.push(performance.now() - start);
}
console.log(JSON.stringify(times));
