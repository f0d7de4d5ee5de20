import { RawBodyError } from "./errors.js";
import type { Receiver } from "./receiver.js";

export function fetchHandler(receiver: Receiver): (request: Request) => Promise<Response> {
  return async (request) => {
    const { body, ...head } = await receiver.receive({
      method: request.method,
      header: (name) => request.headers.get(name),
      body: () => chunks(request),
    });
    return new Response(body, head);
  };
}

/** Not every runtime can iterate a `ReadableStream`. */
async function* chunks(request: Request): AsyncIterable<Uint8Array> {
  if (request.bodyUsed) throw new RawBodyError("have whatever read it first read `request.clone()`");
  if (!request.body) return;
  const reader = request.body.getReader();
  try {
    for (let next = await reader.read(); !next.done; next = await reader.read()) yield next.value;
  } finally {
    reader.releaseLock();
  }
}
