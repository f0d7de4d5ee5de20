// receive.js SERVER: prints its URL, and then each callback that reaches the handler, which obeys `text`.
import { existsSync } from "node:fs";
import { createServer } from "node:http";
import { Readable } from "node:stream";
import { setTimeout } from "node:timers/promises";

import { AgentHub } from "agenthub";
import express from "express";

const hub = new AgentHub(process.env.AGENTHUB_URL, process.env.AGENTHUB_SECRET);
const failed = new Set();
let comments = 0;

async function handle(ev) {
  console.log(JSON.stringify(ev));
  if (ev.type === "history") return { comments: [{ id: "old", author: { id: 9 }, text: "Earlier." }] };
  if (ev.text === "fail once" && !failed.has(ev.id)) {
    failed.add(ev.id);
    throw new Error("a private detail");
  }
  while (ev.text?.startsWith("wait for ") && !existsSync(ev.text.slice(9))) await setTimeout(10);
  return { id: BigInt(++comments), url: "https://example.com/c", private: "not for the hub" };
}

const behind = (...parsers) => express().use([...parsers, hub.handler(handle)]);
const servers = {
  node: () => hub.handler(handle),
  express: () => behind(),
  "express-json": () => behind(express.json({ limit: "2mb" })),
  "express-raw": () => behind(express.raw({ type: "*/*", limit: "2mb" })),
  "express-kept": () => behind(express.json({ verify: (request, _, bytes) => (request.rawBody = bytes) })),
  "express-drained": () => behind((request, _, next) => request.resume().on("end", next)),
  fetch() {
    const handler = hub.fetchHandler(handle);
    return async (request, response) => {
      const { method, headers } = request;
      const body = method === "POST" ? Readable.toWeb(request) : null;
      const init = { method, headers, body, duplex: "half" };
      const answer = await handler(new Request("http://app.invalid/", init));
      response.writeHead(answer.status, Object.fromEntries(answer.headers)).end(await answer.text());
    };
  },
};
const server = createServer(servers[process.argv[2]]()).listen(0, "127.0.0.1", () => {
  console.log(`http://127.0.0.1:${server.address().port}/`);
});
