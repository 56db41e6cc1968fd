// Sessions are relayed on threads of their own. So queries use several processors, and leave the main thread to calls.
import { once } from "node:events";
import { availableParallelism } from "node:os";
import { MessageChannel, type MessagePort, Worker } from "node:worker_threads";
import type { Logger } from "pino";
import { builtPath } from "../../host/built.js";
import { describeCrash } from "../../host/crash.js";
import type { Share } from "../../host/processors.js";

/** More threads than processors would only take turns. */
const MAX_THREADS = Math.min(availableParallelism(), 4);
/** Nothing outlives a query, so a small young generation stays in the cache and saves memory. */
const RESOURCE_LIMITS = { maxYoungGenerationSizeMb: 6 };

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
  /** One place for each share of the processors. A thread is started when a session is first sent there. */
  const places: (Relay | undefined)[] = Array.from({ length: MAX_THREADS });

  function start(number: number): Relay {
    const thread = new Worker(builtPath("bin/relay-thread.js"), {
      workerData: { number, of: MAX_THREADS } satisfies Share,
      resourceLimits: RESOURCE_LIMITS,
    });
    thread.on("error", (error) => log.error({ crash: describeCrash(error) }, "a database relay failed"));
    thread.once("exit", () => places.splice(number, 1, undefined));
    places[number] = { thread, started: once(thread, "message"), sessions: 0 };
    return places[number];
  }

  return {
    async open(): Promise<MessagePort> {
      const loads = places.map((relay) => relay?.sessions ?? 0);
      const quietest = loads.indexOf(Math.min(...loads));
      const relay = places[quietest] ?? start(quietest);
      relay.sessions++;
      await relay.started;
      const { port1: ours, port2: theirs } = new MessageChannel();
      relay.thread.postMessage(theirs, [theirs]);
      return ours.once("close", () => relay.sessions--);
    },
    close: () => Promise.all(places.map((relay) => relay?.thread.terminate())),
  };
}
