// A ticket tracker: agents reply, set the status, show progress, and make suggestions to accept or reject.
//
//   agenthub platform add tracker --visibility private --agent claude \
//     --action reply --action status --action activity --action suggestion \
//     --callback http://127.0.0.1:3000/agenthub/callback
//   AGENTHUB_URL=… AGENTHUB_SECRET=… node tracker.js
import { AgentHub } from "agenthub";
import escape from "escape-html";
import express from "express";

const hub = new AgentHub(process.env.AGENTHUB_URL, process.env.AGENTHUB_SECRET);
const thread = "issue:MUL-42";
// Stands in for a login. A member can have an agent change code, so no other page may post here.
const memberKey = crypto.randomUUID();
const author = { id: 7, name: "bob", role: "member" };
const ticket = {
  status: "open",
  progress: "",
  comments: /** @type {{ name: string, text: string }[]} */ ([]),
  suggestions: /** @type {Map<string, string>} */ (new Map()),
};

const app = express();

app.post("/agenthub/callback", hub.handler((ev) => {
  if (ev.type === "reply") ticket.comments.push({ name: ev.agent, text: ev.text });
  if (ev.type === "status") ticket.status = ev.value;
  if (ev.type === "activity") ticket.progress = ev.text;
  if (ev.type === "suggestion") ticket.suggestions.set(ev.id, ev.text);
}));

app.use((request, response, next) => (request.query.key === memberKey ? next() : response.sendStatus(403)));

app.get("/", (_, response) => {
  const comments = ticket.comments.map(({ name, text }) => `<b>${escape(name)}</b><pre>${escape(text)}</pre>`);
  const suggestions = [...ticket.suggestions].map(([id, text]) => `<form method="post">
    <pre>${escape(text)}</pre><input type="hidden" name="suggestion" value="${escape(id)}">
    <button name="verdict" value="accept">Accept</button> <button name="verdict" value="reject">Reject</button>
    </form>`);
  response.send(`<!doctype html><title>MUL-42</title><h1>The refund is wrong</h1>
    <p>Status: ${escape(ticket.status)}</p><p>Latest step: ${escape(ticket.progress)}</p>
    ${comments.join("")}${suggestions.join("")}
    <form method="post"><textarea name="text" required></textarea> <button>Comment</button></form>`);
});

app.post("/", express.urlencoded(), async (request, response) => {
  const { text, suggestion, verdict } = request.body ?? {};
  if (ticket.suggestions.has(suggestion)) {
    await hub.verdict({ thread, author, suggestion, accepted: verdict === "accept" });
    ticket.suggestions.delete(suggestion);
  } else if (typeof text === "string" && text) {
    ticket.comments.push({ name: author.name, text });
    await hub.notify({ id: crypto.randomUUID(), thread, author, text });
  } else {
    return void response.sendStatus(400);
  }
  response.redirect(303, `/?key=${memberKey}`);
});

const server = app.listen(Number(process.env.PORT ?? 3000), "127.0.0.1", (error) => {
  if (error) throw error;
  const { port } = /** @type {import("node:net").AddressInfo} */ (server.address());
  console.log(`The ticket is at http://127.0.0.1:${port}/?key=${memberKey}`);
});
