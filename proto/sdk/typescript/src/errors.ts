import type { Code, Problem } from "./wire.js";

export class AgentHubError extends Error {
  override name = "AgentHubError";
}

/** No answer came, or not in time. The event may have arrived; sending it again with its `id` is safe. */
export class UnreachableError extends AgentHubError {
  override name = "UnreachableError";
}

/** The server did not accept the event. */
export class ResponseError extends AgentHubError {
  override name = "ResponseError";
  /** Absent where something other than a hub answered. A later hub may have more codes. */
  readonly code: Code | (string & Record<never, never>) | undefined;
  /** The path of the offending field, such as `author.id`. */
  readonly field: string | undefined;

  constructor(
    readonly status: number,
    problem?: Problem,
    readonly retryAfterMs?: number,
  ) {
    super(
      problem
        ? `the hub answered ${status} ${problem.code}: ${problem.detail ?? ""}`
        : `the server answered ${status}, and not as a hub does`,
    );
    this.code = problem?.code;
    this.field = problem?.field ?? undefined;
  }
}

/** A callback is not signed with this secret, or not within five minutes of this clock. */
export class VerificationError extends AgentHubError {
  override name = "VerificationError";

  constructor(
    message: string,
    /** The headers are in order, but no signature fits the body. */
    readonly isMismatch: boolean,
  ) {
    super(message);
  }
}

/** Something else consumed the bytes that the hub signed. The message gives the fix. */
export class RawBodyError extends AgentHubError {
  override name = "RawBodyError";

  constructor(fix: string) {
    super(`the callback's raw body is gone, so it cannot be verified. Fix: ${fix}`);
  }
}
