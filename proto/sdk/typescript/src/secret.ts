import { Webhook, WebhookVerificationError } from "standardwebhooks";

import { VerificationError } from "./errors.js";

/** A platform's `whsec_…` secret, which signs in both directions. */
export class Secret {
  readonly #text: string;
  readonly #webhook: Webhook;

  constructor(text: string | undefined) {
    this.#text = text?.trim() ?? "";
    if (!/^whsec_[A-Za-z0-9+/]+={0,2}$/.test(this.#text)) {
      throw new TypeError("the AgentHub secret must be `whsec_` followed by base64");
    }
    this.#webhook = new Webhook(this.#text);
  }

  /** The headers of a signed request. */
  async sign(id: string, body: string, at = new Date()): Promise<Record<string, string>> {
    return {
      "content-type": "application/json",
      "webhook-id": id,
      "webhook-timestamp": String(Math.floor(at.getTime() / 1000)),
      "webhook-signature": this.#webhook.sign(id, at, body),
      "agenthub-key": await this.#keyId(),
    };
  }

  /** Returns the request's `webhook-id`, or throws a `VerificationError`. */
  verify(body: Uint8Array, header: (name: string) => string | null | undefined): string {
    const names = ["webhook-id", "webhook-timestamp", "webhook-signature"];
    const headers = Object.fromEntries(names.map((name) => [name, header(name) ?? ""]));
    try {
      this.#webhook.verify(body, headers, { jsonParse: false });
    } catch (error) {
      if (!(error instanceof WebhookVerificationError)) throw error;
      throw new VerificationError(error.message, /no matching signature/i.test(error.message));
    }
    return headers["webhook-id"] ?? "";
  }

  async #keyId(): Promise<string> {
    const digest = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(this.#text));
    return new DataView(digest).getBigUint64(0).toString(16).padStart(16, "0");
  }
}
