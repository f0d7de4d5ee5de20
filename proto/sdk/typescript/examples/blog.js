// A public blog: anyone comments, only its owner wakes an agent, and agents only reply.
//
//   agenthub platform add blog --visibility public --agent claude \
//     --callback http://127.0.0.1:3000/agenthub/callback
//   AGENTHUB_URL=… AGENTHUB_SECRET=… node blog.js
import { AgentHub } from "agenthub";
import escape from "escape-html";
import express from "express";

const hub = new AgentHub(process.env.AGENTHUB_URL, process.env.AGENTHUB_SECRET);
const thread = "post:hello";
// Stands in for a login. A role must never come from what a visitor says.
const ownerKey = crypto.randomUUID();
/** @type {(import("agenthub").Comment & { id: string })[]} */
const comments = [];

/** @param {import("agenthub").Author} author @param {string} text */
function addComment(author, text) {
  const comment = { id: crypto.randomUUID(), author, text };
  comments.push(comment);
  return comment;
}

const app = express();

app.post("/agenthub/callback", hub.handler((ev) => {
  if (ev.type === "reply") return { id: addComment({ id: ev.agent, bot: true }, ev.text).id };
}));

app.get("/", (_, response) => {
  const items = comments.map((it) => `<b>${escape(String(it.author.id))}</b><pre>${escape(it.text)}</pre>`);
  response.send(`<!doctype html><title>Blog</title><h1>Hello, world</h1>${items.join("")}
    <form method="post"><textarea name="text" required></textarea> <button>Comment</button></form>`);
});

app.post("/", express.urlencoded(), async (request, response) => {
  const text = request.body?.text;
  if (typeof text !== "string" || !text) return void response.sendStatus(400);
  const isOwner = request.query.key === ownerKey;
  const role = isOwner ? "owner" : "guest";
  const context = comments.slice(-5);
  await hub.notify({ thread, context, ...addComment({ id: role, role }, text) });
  response.redirect(303, isOwner ? `/?key=${ownerKey}` : "/");
});

const server = app.listen(Number(process.env.PORT ?? 3000), "127.0.0.1", (error) => {
  if (error) throw error;
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`Comment as the owner at http://127.0.0.1:${port}/?key=${ownerKey}`);
});
