// What only the TypeScript package has, or what needs its clock set.
import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { test } from "node:test";

import { AgentHub, MemoryStore, Secret } from "agenthub";

const vectors = JSON.parse(readFileSync("vectors.json"));
const url = "http://hub.invalid";
const hub = new AgentHub(url, vectors.secret, { logger: { warn() {}, error() {} } });
const [reply] = vectors.callbacks;
const request = ({ headers, body }) => new Request(url, { method: "POST", headers, body });
const setClock = (t) => t.mock.timers.enable({ apis: ["Date"], now: vectors.now * 1000 });

test("secrets agree with the vectors", async () => {
  for (const { secret, key_id } of vectors.key_ids) {
    assert.equal((await new Secret(secret).sign("m", ""))["agenthub-key"], key_id);
  }
  for (const { secret, id, timestamp, body, signature } of vectors.signatures) {
    const headers = await new Secret(secret).sign(id, body, new Date(timestamp * 1000));
    assert.equal(headers["webhook-signature"], signature);
  }
  for (const secret of [...vectors.invalid_secrets, undefined]) {
    assert.throws(() => new AgentHub(url, secret), /whsec_/);
  }
});

for (const callback of vectors.callbacks) {
  test(`vector: ${callback.name}`, async (t) => {
    setClock(t);
    let handledAs = null;
    const onUnknown = () => (handledAs = "unknown");
    const handler = hub.fetchHandler((ev) => void (handledAs = ev.type), { onUnknown });
    const { status } = await handler(request(callback));
    assert.deepEqual([status, handledAs], [callback.status, callback.handled_as]);
  });
}

test("a bad URL is refused at once", () => {
  for (const bad of [undefined, "", "hub.example.com", "localhost:7420"]) {
    assert.throws(() => new AgentHub(bad, vectors.secret), /instance URL/);
  }
});

test("handlers that share a store handle a callback once", async (t) => {
  setClock(t);
  const store = new MemoryStore();
  for (const id of ["first", "second"]) {
    const answer = await hub.fetchHandler(() => ({ id }), { store })(request(reply));
    assert.deepEqual(await answer.json(), { id: "first" });
  }
});

test("a failing store matters only before the handler runs", async (t) => {
  setClock(t);
  const down = () => Promise.reject(new Error("down"));
  for (const [claim, status, calls] of [[down, 500, 0], [async () => "claimed", 200, 1]]) {
    const handle = t.mock.fn();
    const store = { claim, complete: down, release: down };
    const answer = await hub.fetchHandler(handle, { store })(request(reply));
    assert.deepEqual([answer.status, handle.mock.callCount()], [status, calls]);
  }
});

test("a request that was read already fails with the fix", async () => {
  const used = request(reply);
  await used.json();
  const answer = await hub.fetchHandler(() => {})(used);
  assert.equal(answer.status, 500);
  assert.match(await answer.text(), /request\.clone\(\)/);
});

test("CommonJS can load the package", async () => {
  const require = createRequire(import.meta.url);
  const loaded = process.features.require_module ? require("agenthub") : await import("agenthub");
  assert.equal(loaded.AgentHub, AgentHub);
});
