import pRetry from "p-retry";

import { ResponseError, UnreachableError } from "./errors.js";
import { decode, encode, isObject } from "./json.js";
import type { Secret } from "./secret.js";
import type { Accepted, Problem } from "./wire.js";

export interface SendOptions {
  /** How long one try may take. The default is 10 seconds. */
  timeoutMs?: number;
  /** How long to keep trying. The default, 30 seconds, outlasts a restart or a migration of the hub. */
  retryForMs?: number;
  /** Stands in for the global `fetch`, such as to use a proxy. */
  fetch?: (url: string, init: RequestInit) => Promise<Response>;
}

/** Posts events, and repeats them under one `webhook-id` while they fail for a passing reason. */
export class Sender {
  readonly #url: string;
  readonly #secret: Secret;
  readonly #options: SendOptions;

  constructor(instanceUrl: string | undefined, secret: Secret, options: SendOptions) {
    this.#url = eventsUrl(instanceUrl ?? "");
    this.#secret = secret;
    this.#options = options;
  }

  async send(event: object): Promise<Accepted> {
    const id = `msg_${crypto.randomUUID()}`;
    const body = encode(event);
    const { retryForMs = 30_000 } = this.#options;
    const deadline = performance.now() + retryForMs;
    return pRetry(() => this.#post(id, body), {
      retries: Infinity,
      maxRetryTime: retryForMs,
      minTimeout: 100,
      maxTimeout: 3000,
      randomize: true,
      async shouldRetry({ error }) {
        if (!(error instanceof ResponseError)) return error instanceof UnreachableError;
        const { status, retryAfterMs = 0 } = error;
        const isPassing = status === 408 || status === 429 || status >= 500;
        if (!isPassing || performance.now() + retryAfterMs > deadline) return false;
        await new Promise((resolve) => setTimeout(resolve, retryAfterMs));
        return true;
      },
    });
  }

  async #post(id: string, body: string): Promise<Accepted> {
    const { timeoutMs = 10_000, fetch = globalThis.fetch } = this.#options;
    const headers = await this.#secret.sign(id, body);
    const signal = AbortSignal.timeout(timeoutMs);
    let response: Response, answer: unknown;
    try {
      response = await fetch(this.#url, { method: "POST", headers, body, signal, redirect: "manual" });
      answer = decode(await response.text());
    } catch (cause) {
      const what = signal.aborted ? "timed out waiting for" : "cannot reach";
      throw new UnreachableError(`${what} the hub at ${this.#url}`, { cause });
    }
    if (response.ok && isObject(answer) && Array.isArray(answer.wakes)) return answer as Accepted;
    const problem = isObject(answer) && typeof answer.code === "string" ? (answer as Problem) : undefined;
    throw new ResponseError(response.status, problem, retryAfterMs(response.headers.get("retry-after") ?? ""));
  }
}

function eventsUrl(instanceUrl: string): string {
  const url = URL.canParse(instanceUrl) ? new URL(instanceUrl) : undefined;
  if (!url || !["http:", "https:"].includes(url.protocol)) {
    throw new TypeError("the AgentHub URL must be an instance URL such as http://127.0.0.1:7420");
  }
  return `${url.origin}${url.pathname.replace(/\/+$/, "")}/v1/events`;
}

/** The header holds seconds or a date. */
function retryAfterMs(header: string): number | undefined {
  const wait = /^\d+$/.test(header) ? Number(header) * 1000 : Date.parse(header) - Date.now();
  return Number.isNaN(wait) ? undefined : Math.max(wait, 0);
}
