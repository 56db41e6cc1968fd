// A connection to PostgreSQL that can be used without waiting for promises.
import { MessageChannel, receiveMessageOnPort, Worker } from "node:worker_threads";
import { builtPath } from "../../host/built.js";
import { StorageError } from "../transaction.js";
import type { Request, Response, Result, Statement, Wiring } from "./messages.js";

const CONNECT_MS = 5000;
/** Lost connection, rollback, resources, a lock that did not come, and the operator or the system stepping in. */
const PASSING = /^(08|25|40|53|55|57|58)/;
const HINT = "Nothing runs without a record. The broker goes on by itself once the database answers.";

/** There is no connection. The server undoes what was not committed. */
export class Disconnected extends StorageError {
  constructor(reason: string) {
    super(`its database cannot be reached (${reason})`, HINT, true);
  }
}

export interface Connection {
  isOpen(): boolean;
  open(): void;
  /** Runs statements in one round trip. Throws what the first that failed was told. */
  run(statements: readonly Statement[], withinMs: number): readonly Result[];
  exec(script: string, withinMs: number): void;
  close(): void;
  /** Closes it for good. */
  end(): void;
}

type Asking = Request extends infer Each ? (Each extends Request ? Omit<Each, "id"> : never) : never;

/** `onNotification` is given the payload of each on a channel that the connection listens to. */
export function createConnection(url: string, onNotification: (payload: string) => void): Connection {
  const { port1: port, port2 } = new MessageChannel();
  const answered = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT));
  const thread = new Worker(builtPath("bin/postgres-thread.js"), {
    workerData: { url, port: port2, answered } satisfies Wiring,
    transferList: [port2],
    // The URL alone says where the ledger is, and the library's warnings are not for the broker's log.
    env: { NODE_NO_WARNINGS: "1" },
    resourceLimits: { maxYoungGenerationSizeMb: 6 },
  }).on("message", onNotification);
  let [lastId, isOpen] = [0, false];

  function close(): void {
    isOpen = false;
    port.postMessage({ id: ++lastId, kind: "disconnect" } satisfies Request);
  }

  function responseTo(id: number, until: number): Response {
    for (;;) {
      const seen = Atomics.load(answered, 0);
      const response = receiveMessageOnPort(port)?.message as Response | undefined;
      if (response?.id === id) return response;
      if (!response && Atomics.wait(answered, 0, seen, until - performance.now()) === "timed-out")
        return { id, results: [], error: { message: "it does not answer" } };
    }
  }

  function ask(request: Asking, withinMs: number): readonly Result[] {
    if (!isOpen && request.kind !== "connect") throw new Disconnected("the connection was lost");
    port.postMessage({ id: ++lastId, ...request });
    const { results, error } = responseTo(lastId, performance.now() + withinMs);
    if (!error) return results;
    if (error.code)
      throw new StorageError(`its database says: ${error.message}`, HINT, PASSING.test(error.code));
    close();
    throw new Disconnected(error.message);
  }

  return {
    close,
    isOpen: () => isOpen,
    open(): void {
      ask({ kind: "connect" }, CONNECT_MS);
      isOpen = true;
    },
    run: (statements, withinMs) => ask({ kind: "run", statements }, withinMs),
    exec: (text, withinMs) => void ask({ kind: "script", text }, withinMs),
    end: () => void thread.terminate(),
  };
}
