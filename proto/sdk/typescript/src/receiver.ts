import { RawBodyError, VerificationError } from "./errors.js";
import { decode, encode, isObject } from "./json.js";
import type { Secret } from "./secret.js";
import { MemoryStore, type DeliveryStore } from "./store.js";
import type { Callback, CallbackAnswer } from "./wire.js";

/** May return `{id, url}` for the comment that it made, or `{comments}` for `history`. */
// eslint-disable-next-line @typescript-eslint/no-invalid-void-type -- most handlers return nothing
export type Handler = (callback: Callback) => CallbackAnswer | void | Promise<CallbackAnswer | void>;

export type Logger = Pick<Console, "warn" | "error">;

export interface HandlerOptions {
  /** The default is a `MemoryStore`. */
  store?: DeliveryStore;
  /** The default, 2 MiB, holds the largest reply or attachment. */
  maxBodyBytes?: number;
  /** Gets signed bodies of no known type: a later hub's, or a rule's own. The default only warns. */
  onUnknown?: (body: unknown, id: string) => unknown;
}

/** A request, whichever server it came through. */
export interface Incoming {
  method: string | undefined;
  header: (name: string) => string | null | undefined;
  body: () => AsyncIterable<Uint8Array> | Iterable<Uint8Array>;
  /** What to throw if no signature fits a body that may not be the original. */
  onMismatch?: RawBodyError | undefined;
}

export interface Outgoing {
  status: number;
  headers: Record<string, string>;
  body: string;
}

const KNOWN_TYPES: Record<Callback["type"], true> = {
  reply: true,
  status: true,
  activity: true,
  attachment: true,
  suggestion: true,
  custom: true,
  webhook: true,
  history: true,
  state: true,
};

/** Verifies a callback, drops it if it is a repeat, and decides the answer. */
export class Receiver {
  readonly #store: DeliveryStore;

  constructor(
    private readonly secret: Secret,
    private readonly logger: Logger,
    private readonly handler: Handler,
    private readonly options: HandlerOptions,
  ) {
    this.#store = options.store ?? new MemoryStore();
  }

  /** Never throws: a failure is a 500, which the hub tries again. */
  async receive(request: Incoming): Promise<Outgoing> {
    try {
      return await this.#verifyAndHandle(request);
    } catch (error) {
      if (error instanceof VerificationError) return refusal(401, error.message);
      this.logger.error("agenthub: a callback failed:", error);
      return refusal(500, error instanceof RawBodyError ? error.message : "the callback was not handled");
    }
  }

  async #verifyAndHandle(request: Incoming): Promise<Outgoing> {
    if (request.method !== "POST") return refusal(405, "callbacks are posted", { allow: "POST" });
    const bytes = await readUpTo(this.options.maxBodyBytes ?? 2 << 20, request.body());
    if (!bytes) return refusal(413, "the body is too large");
    const id = this.#verify(bytes, request);
    const body = decode(new TextDecoder().decode(bytes));
    if (body === undefined) return refusal(400, "the body is not JSON");

    if (!isCallback(body)) return this.#once(id, () => this.#handleUnknown(body, id));
    const handle = async () => encodeAnswer(await this.handler(body));
    // It only reads, and its answer is too large to keep.
    return body.type === "history" ? json(200, await handle()) : this.#once(id, handle);
  }

  #verify(bytes: Uint8Array, { header, onMismatch }: Incoming): string {
    try {
      return this.secret.verify(bytes, header);
    } catch (error) {
      throw onMismatch && error instanceof VerificationError && error.isMismatch ? onMismatch : error;
    }
  }

  async #handleUnknown(body: unknown, id: string): Promise<string> {
    if (this.options.onUnknown) await this.options.onUnknown(body, id);
    else this.logger.warn(`agenthub: ignored ${id}, which is of no known type; \`onUnknown\` gets those`);
    return "{}";
  }

  async #once(id: string, handle: () => Promise<string>): Promise<Outgoing> {
    const claim = await this.#store.claim(id);
    // Not 2xx, since the first try may yet fail; not 409, which counts towards a dead letter.
    if (claim === "busy") return refusal(503, "this callback is being handled", { "retry-after": "1" });
    if (claim !== "claimed") return json(200, claim.answer);
    try {
      const answer = await handle();
      await this.#record(() => this.#store.complete(id, answer));
      return json(200, answer);
    } catch (error) {
      await this.#record(() => this.#store.release(id));
      throw error;
    }
  }

  /** The hub must hear how the handler fared, whether or not the store did. */
  async #record(write: () => void | Promise<void>): Promise<void> {
    try {
      await write();
    } catch (error) {
      this.logger.error("agenthub: the delivery store failed:", error);
    }
  }
}

function isCallback(body: unknown): body is Callback {
  if (!isObject(body) || typeof body.type !== "string") return false;
  return Object.hasOwn(KNOWN_TYPES, body.type) && "id" in body && "thread" in body;
}

/** A handler may return a whole database row, of which only these fields are the hub's business. */
function encodeAnswer(answer: unknown): string {
  return isObject(answer) ? encode({ id: answer.id, url: answer.url, comments: answer.comments }) : "{}";
}

async function readUpTo(limit: number, body: ReturnType<Incoming["body"]>): Promise<Uint8Array | undefined> {
  const chunks: BlobPart[] = [];
  let size = 0;
  for await (const chunk of body) {
    size += chunk.length;
    if (size > limit) return undefined;
    chunks.push(chunk as Uint8Array<ArrayBuffer>);
  }
  return new Uint8Array(await new Blob(chunks).arrayBuffer());
}

function json(status: number, body: string, headers: Record<string, string> = {}): Outgoing {
  return { status, headers: { "content-type": "application/json", ...headers }, body };
}

function refusal(status: number, error: string, headers?: Record<string, string>): Outgoing {
  return json(status, encode({ error }), headers);
}
