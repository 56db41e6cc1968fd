// Sessions are relayed on threads of their own. So queries use several processors, and a query and a call do not wait
// for each other.
import { once } from "node:events";
import { availableParallelism } from "node:os";
import { MessageChannel, type MessagePort, Worker } from "node:worker_threads";
import type { Logger } from "pino";
import { builtPath } from "../../host/built.js";
import { describeCrash } from "../../host/crash.js";

/** More threads than processors would only take turns. */
const MAX_THREADS = Math.min(availableParallelism(), 4);
/** Nothing outlives a query, so a small young generation stays in the cache and saves memory. */
const RESOURCE_LIMITS = { maxYoungGenerationSizeMb: 3 };

interface Relay {
  readonly thread: Worker;
  readonly started: Promise<unknown>;
  sessions: number;
}

export interface RelayPool {
  /** A port for one session, to the thread that has the fewest. It closes if that thread ends. */
  open(): Promise<MessagePort>;
  close(): Promise<unknown>;
}

export function createRelayPool(log: Logger): RelayPool {
  const relays = new Set<Relay>();

  function start(): Relay {
    const thread = new Worker(builtPath("bin/relay-thread.js"), { resourceLimits: RESOURCE_LIMITS });
    const relay = { thread, started: once(thread, "message"), sessions: 0 };
    thread.on("error", (error) => log.error({ crash: describeCrash(error) }, "a database relay failed"));
    thread.once("exit", () => relays.delete(relay));
    relays.add(relay);
    return relay;
  }

  return {
    async open(): Promise<MessagePort> {
      const [quietest] = [...relays].sort((one, other) => one.sessions - other.sessions);
      const relay = quietest && (quietest.sessions === 0 || relays.size >= MAX_THREADS) ? quietest : start();
      relay.sessions++;
      await relay.started;
      const { port1: ours, port2: theirs } = new MessageChannel();
      relay.thread.postMessage(theirs, [theirs]);
      return ours.once("close", () => relay.sessions--);
    },
    close: () => Promise.all([...relays].map(({ thread }) => thread.terminate())),
  };
}
