// The broker's services in plain form, over any transport. The console's page uses this too, so it needs no Node.

import {
  type DescMethod,
  type DescMethodServerStreaming,
  type DescMethodUnary,
  type DescService,
  type Message,
  toBinary,
} from "@bufbuild/protobuf";
import { MethodOptions_IdempotencyLevel } from "@bufbuild/protobuf/wkt";
import { Code, ConnectError, createClient, type Transport } from "@connectrpc/connect";
import { type ErrorContext, OpaqueError } from "../../src/contract/error.js";
import { fromPlain } from "../../src/contract/from-plain.js";
import { MAX_REQUEST_BYTES } from "../../src/contract/limits.js";
import { type Plain, toPlain } from "../../src/contract/plain.js";

export interface CallOptions {
  /**
   * Stops waiting. An attempt that is already charged still finishes in the broker, so a call that has left
   * and is not a read rejects with outcome_unknown. Any other rejects with the signal's reason.
   */
  signal?: AbortSignal;
}

/** A gRPC service whose requests and responses are in plain form. */
export type Service<Desc extends DescService> = {
  [Name in keyof Desc["method"]]: Desc["method"][Name] extends DescMethodUnary<infer I, infer O>
    ? (request?: Partial<Plain<I>>, options?: CallOptions) => Promise<Plain<O>>
    : Desc["method"][Name] extends DescMethodServerStreaming<infer I, infer O>
      ? (request?: Partial<Plain<I>>, options?: CallOptions) => AsyncIterable<Plain<O>>
      : never;
};

export interface Channel {
  readonly transport: Transport;
  /**
   * Connects, or throws. Doing so first is what tells "never reached the broker" from "lost it mid-call".
   * Resolves with any metadata that the next call must carry.
   */
  ready(): Promise<unknown>;
}

type RawMethod = (request: Message, options: object) => unknown;

/** `complete` fetches what the broker left out of an error that was too big for a trailer. */
export function plainService<Desc extends DescService>(
  desc: Desc,
  { transport, ready }: Channel,
  complete: (context: ErrorContext) => Promise<ErrorContext> = async (context) => context,
): Service<Desc> {
  const raw = createClient(desc, transport) as Record<string, unknown>;

  function plainMethod(method: DescMethod): unknown {
    const call = raw[method.localName] as RawMethod;

    async function begin(
      request: object,
      options: CallOptions | undefined,
    ): Promise<[Message, headers: unknown]> {
      const message = fromPlain(method.input, request);
      if (toBinary(method.input, message).length > MAX_REQUEST_BYTES)
        throw new OpaqueError("too_large", "The request is larger than 1 MiB.", "Send less in one request.");
      const headers = await ready();
      options?.signal?.throwIfAborted();
      return [message, headers];
    }

    async function explain(request: object, cause: unknown, options?: CallOptions): Promise<unknown> {
      if (options?.signal?.aborted) {
        if (isRead(method)) return options.signal.reason;
        return unknownOutcome(method, request, "The call was aborted before the broker answered.");
      }
      const error = ConnectError.from(cause);
      // Only now, since it brings the descriptors of tasks, scopes and reviews.
      const { ErrorDetailSchema } = await import("../../gen/opaque/v1/error_pb.js");
      const [detail] = error.findDetails(ErrorDetailSchema);
      if (!detail) return withoutDetail(method, request, error);
      const { code = "internal", message, hint, abridged, ...context } = toPlain(ErrorDetailSchema, detail);
      const whole = abridged ? await complete(context).catch(() => context) : context;
      return new OpaqueError(code, message, hint, whole);
    }

    async function unary(request: object = {}, options?: CallOptions): Promise<unknown> {
      const [message, headers] = await begin(request, options);
      try {
        return toPlain(method.output, (await call(message, { signal: options?.signal, headers })) as Message);
      } catch (cause) {
        throw await explain(request, cause, options);
      }
    }

    async function* streaming(request: object = {}, options?: CallOptions): AsyncIterable<unknown> {
      const [message, headers] = await begin(request, options);
      // Leaving the loop early must end the call, which Connect does only on a signal.
      const left = new AbortController();
      const signal = options?.signal ? AbortSignal.any([options.signal, left.signal]) : left.signal;
      try {
        for await (const item of call(message, { signal, headers }) as AsyncIterable<Message>)
          yield toPlain(method.output, item);
      } catch (cause) {
        throw await explain(request, cause, options);
      } finally {
        left.abort();
      }
    }

    return method.methodKind === "unary" ? unary : streaming;
  }

  return Object.fromEntries(desc.methods.map((each) => [each.localName, plainMethod(each)])) as Service<Desc>;
}

function isRead(method: DescMethod): boolean {
  return method.idempotency === MethodOptions_IdempotencyLevel.NO_SIDE_EFFECTS;
}

function withoutDetail(method: DescMethod, request: object, error: ConnectError): OpaqueError {
  if (error.code === Code.Unimplemented) {
    const message = `The broker does not offer ${method.name}.`;
    return new OpaqueError("not_found", message, "Restart opaqued so that it matches this client's version.");
  }
  const message = "The connection to the broker was lost before it answered.";
  if (isRead(method)) {
    return new OpaqueError("broker_unreachable", message, "Check that opaqued is running, then try again.");
  }
  return unknownOutcome(method, request, message, "Once opaqued is back, ");
}

function unknownOutcome(
  method: DescMethod,
  request: { id?: string; request_id?: string },
  message: string,
  when = "",
): OpaqueError {
  const [lookup, repeat] =
    method.name === "RunTask"
      ? [`task show ${request.id}`, `\`opaque task run ${request.id} --request-id ${request.request_id}\``]
      : [`receipt show ${request.request_id}`, `a repeat with request id ${request.request_id}`];
  const hint = request.request_id
    ? `It may have taken effect. ${when}\`opaque ${lookup}\` tells, and ${repeat} sends nothing twice.`
    : `It may have taken effect. ${when}\`opaque audit tail\` tells. Look there before trying again.`;
  return new OpaqueError("outcome_unknown", message, hint);
}
