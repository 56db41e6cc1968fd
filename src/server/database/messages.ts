// What crosses between the broker's main thread and a relay's. Each session has a port of its own.
import { isOpaqueError, OpaqueError } from "../../contract/error.js";
import { TransportError } from "../../http/transport.js";
import type { Entry } from "../../providers/database/login.js";
import type { Handed } from "./handover.js";

export type Order =
  | { kind: "logIn"; entry: Entry; server: Handed }
  | { kind: "join"; client: Handed; welcome: Uint8Array }
  | { kind: "cut"; farewell: Uint8Array };

/** `closed` is about the server's connection, and comes last. The port closes once a client that was joined has gone too. */
export type Report =
  | { kind: "admitted"; greeting: readonly { type: string; body: Uint8Array }[]; isBound: boolean }
  | { kind: "failed"; failure: Failure }
  | { kind: "closed"; serverLeft: boolean };

/** An error loses its class and its fields on the way. */
type Failure =
  | { refusal: ReturnType<OpaqueError["toJSON"]> }
  | Pick<TransportError, "delivery" | "message">
  | { crash: unknown };

export function toFailure(error: unknown): Failure {
  if (isOpaqueError(error)) return { refusal: error.toJSON() };
  return error instanceof TransportError
    ? { delivery: error.delivery, message: error.message }
    : { crash: error };
}

export function fromFailure(failure: Failure): unknown {
  if ("crash" in failure) return failure.crash;
  if ("delivery" in failure) return new TransportError(failure.delivery, failure.message);
  return new OpaqueError(failure.refusal.code, failure.refusal.message, failure.refusal.hint);
}
