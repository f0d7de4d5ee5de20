import QuickLRU from "quick-lru";

/** `claimed`: handle it now. `busy`: it is being handled. Otherwise it was handled, with this answer. */
export type Claim = "claimed" | "busy" | { answer: string };

/** Remembers callbacks by id, so that a repeat does not reach the handler. */
export interface DeliveryStore {
  /** Must be atomic. A claim must lapse after some minutes, in case its process dies. */
  claim(id: string): Claim | Promise<Claim>;
  /** The handler succeeded. Keep the answer for 7 days, during which a dead letter can be resent. */
  complete(id: string, answer: string): void | Promise<void>;
  /** The handler failed, so the next try must reach it. */
  release(id: string): void | Promise<void>;
}

const CLAIM_MS = 5 * 60_000;

/** The default store: the latest callbacks of one process, until it ends. */
export class MemoryStore implements DeliveryStore {
  readonly #claims: QuickLRU<string, Claim>;

  constructor(capacity = 10_000) {
    this.#claims = new QuickLRU({ maxSize: capacity });
  }

  claim(id: string): Claim {
    const earlier = this.#claims.get(id);
    if (earlier) return earlier;
    this.#claims.set(id, "busy", { maxAge: CLAIM_MS });
    return "claimed";
  }

  complete(id: string, answer: string): void {
    this.#claims.set(id, { answer });
  }

  release(id: string): void {
    this.#claims.delete(id);
  }
}
