// Has Mattermost's own client do what the connector does, and prints what it saw.
import { createRequire } from "node:module";
import { WebSocket } from "ws";

const { Client4, WebSocketClient } = createRequire(import.meta.url)("@mattermost/client");
const [url, token, root] = process.argv.slice(2);
globalThis.WebSocket = WebSocket;
console.log = () => {};

const client = new Client4();
client.setUrl(url);
client.setToken(token);
const me = await client.getMe();

const socket = new WebSocketClient();
const next = (event) => new Promise((resolve) => socket.addMessageListener((it) => it.event === event && resolve(it)));
const [hello, posted] = [next("hello"), next("posted")];
socket.initialize(client.getWebSocketUrl().replace("http", "ws"), token);
await hello;

const post = await client.createPost({ channel_id: "id-dev", root_id: root, message: "Draft." });
const announced = JSON.parse((await posted).data.post).message;
await client.patchPost({ id: post.id, message: "Final." });
for (const emoji of ["eyes", "x"]) await client.addReaction(me.id, root, emoji);
await client.removeReaction(me.id, root, "x");
const thread = await client.getPostThread(root);
const channel = (await client.getPosts("id-dev")).order.length;

const seen = { me: me.username, announced, thread: thread.order.map((id) => thread.posts[id].message), channel };
process.stdout.write(JSON.stringify(seen), () => process.exit());
