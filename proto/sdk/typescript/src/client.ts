import { fetchHandler } from "./fetch.js";
import { nodeHandler, type NodeRequest, type NodeResponse } from "./node.js";
import { Receiver, type Handler, type HandlerOptions, type Logger } from "./receiver.js";
import { Secret } from "./secret.js";
import { Sender, type SendOptions } from "./sender.js";
import type { Accepted, CommentDeletion, CommentEdit, NewComment, NewTrigger, Verdict } from "./wire.js";

export interface Options extends SendOptions {
  /** Gets warnings and handlers' errors. The default is `console`. */
  logger?: Logger;
}

/** A platform's side of one instance: it sends events and handles callbacks. */
export class AgentHub {
  readonly #secret: Secret;
  readonly #sender: Sender;
  readonly #logger: Logger;

  /** Takes `undefined`, as from an unset variable, only to say which one is missing. */
  constructor(instanceUrl: string | undefined, secret: string | undefined, options: Options = {}) {
    this.#secret = new Secret(secret);
    this.#sender = new Sender(instanceUrl, this.#secret, options);
    this.#logger = options.logger ?? console;
  }

  /** Reports a new comment, which wakes the agents that it mentions. */
  notify(comment: NewComment): Promise<Accepted> {
    return this.#send("comment", comment);
  }

  /** Reports an edit. It wakes nobody, but a run that still waits gets the new text. */
  edit(edit: CommentEdit): Promise<Accepted> {
    return this.#send("comment_edited", edit);
  }

  /** Reports a deletion, which takes the comment out of any run that still waits. */
  delete(deletion: CommentDeletion): Promise<Accepted> {
    return this.#send("comment_deleted", deletion);
  }

  /** Reports that somebody accepted or rejected a suggestion. */
  verdict(verdict: Verdict): Promise<Accepted> {
    return this.#send("verdict", verdict);
  }

  /** Reports something other than a comment, for the owner's rules to act on. */
  trigger(trigger: NewTrigger): Promise<Accepted> {
    return this.#send("trigger", trigger);
  }

  /** A callback route for Express, or a listener for `node:http`. */
  handler(
    handle: Handler,
    options: HandlerOptions = {},
  ): (request: NodeRequest, response: NodeResponse) => Promise<void> {
    return nodeHandler(new Receiver(this.#secret, this.#logger, handle, options));
  }

  /** A callback route for runtimes that speak `Request` and `Response`. */
  fetchHandler(handle: Handler, options: HandlerOptions = {}): (request: Request) => Promise<Response> {
    return fetchHandler(new Receiver(this.#secret, this.#logger, handle, options));
  }

  async #send(type: string, fields: object): Promise<Accepted> {
    const accepted = await this.#sender.send({ ...fields, type });
    for (const { agent, outcome, reason } of accepted.wakes) {
      if (outcome === "refused") {
        this.#logger.warn(`agenthub: ${accepted.event} did not wake ${agent}: ${reason ?? "refused"}`);
      }
    }
    return accepted;
  }
}
