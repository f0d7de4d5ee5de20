export { AgentHub, type Options } from "./client.js";
export { AgentHubError, RawBodyError, ResponseError, UnreachableError, VerificationError } from "./errors.js";
export type { NodeRequest, NodeResponse } from "./node.js";
export type { Handler, HandlerOptions, Logger } from "./receiver.js";
export { Secret } from "./secret.js";
export { MemoryStore, type Claim, type DeliveryStore } from "./store.js";
export type * from "./wire.js";
