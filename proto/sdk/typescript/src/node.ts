import { RawBodyError } from "./errors.js";
import { isObject } from "./json.js";
import type { Incoming, Receiver } from "./receiver.js";

/** As much of `IncomingMessage` as is needed, so that the package does without Node's types. */
export interface NodeRequest {
  method?: string | undefined;
  headers: Record<string, string | string[] | undefined>;
  readableEnded: boolean;
  iterator(options: { destroyOnReturn: boolean }): AsyncIterable<Uint8Array>;
  resume(): unknown;
}

/** Likewise of `ServerResponse`. */
export interface NodeResponse {
  headersSent: boolean;
  writeHead(status: number, headers: Record<string, string>): unknown;
  end(body: string): unknown;
}

const FIX = "move the callback route above `app.use(express.json())`";

export function nodeHandler(receiver: Receiver) {
  return async (request: NodeRequest, response: NodeResponse): Promise<void> => {
    const { status, headers, body } = await receiver.receive({
      method: request.method,
      header: (name) => request.headers[name]?.toString(),
      ...(request.readableEnded
        ? consumedBody(request)
        : { body: () => request.iterator({ destroyOnReturn: false }) }),
    });
    // A sender may not read a refusal until it has written its whole body.
    request.resume();
    // A timeout middleware may have answered meanwhile.
    if (response.headersSent) return;
    response.writeHead(status, headers);
    response.end(body);
  };
}

/**
 * What a body parser left. The hub writes compact JSON, so encoding a parsed body again nearly always
 * gives the signed bytes. The signature is the proof of that, and only those bytes are used afterwards.
 */
function consumedBody(
  request: NodeRequest & { body?: unknown; rawBody?: unknown },
): Pick<Incoming, "body" | "onMismatch"> {
  const left = request.rawBody ?? request.body;
  if (left instanceof Uint8Array) return { body: () => [left] };
  const bytes = encodeAgain(left);
  const isFaithful = bytes && Number(request.headers["content-length"]) === bytes.length && !hasNumbers(left);
  return {
    body: () => (bytes ? [bytes] : []),
    onMismatch: isFaithful ? undefined : new RawBodyError(FIX),
  };
}

function encodeAgain(parsed: unknown): Uint8Array | undefined {
  if (parsed === undefined) return undefined;
  try {
    return new TextEncoder().encode(typeof parsed === "string" ? parsed : JSON.stringify(parsed));
  } catch {
    // Nested too deep, or made into something other than JSON by a reviver.
    return undefined;
  }
}

/** Parsing can round or respell a number, and moves keys that look like one, all at the same length. */
function hasNumbers(parsed: unknown): boolean {
  // Without recursion, since the body is not verified yet and may be nested to any depth.
  const values = [parsed];
  for (const value of values) {
    if (typeof value === "number") return true;
    if (!isObject(value)) continue;
    for (const [key, field] of Object.entries(value)) {
      if (!Array.isArray(value) && /^\d+$/.test(key)) return true;
      values.push(field);
    }
  }
  return false;
}
