// The ledger, as the rest of the broker sees it. It lives on a thread of its own, and only JSON crosses over.
import { EventEmitter, once } from "node:events";
import { Worker } from "node:worker_threads";
import { OpaqueError } from "../contract/error.js";
import type { Checkpoint } from "../evidence/note.js";
import { builtPath } from "../host/built.js";
import type { Clock } from "../host/clock.js";
import { type Desktop, NO_DESKTOP } from "../host/desktop.js";
import { Roster } from "../host/roster.js";
import type { COMMANDS, QUERIES } from "./commands.js";
import { createFollowers, type Followers } from "./follow.js";
import type { BackingUp, LedgerCall, LedgerCalls, LedgerReplies, Opening } from "./messages.js";
import { stayAwake } from "./stay-awake.js";

/** Calls cross over this many at a time, so that both threads have work while a burst is being read. */
const CALLS_PER_MESSAGE = 8;
/** Little outlives a commit, so a small young generation stays in the cache and saves memory. */
const RESOURCE_LIMITS = { maxYoungGenerationSizeMb: 6 };
/** A commit on a fast disk takes less, even on a busy machine. */
const AWAKE_MS = 1;
/** The broker is quiet once this many calls in a row have met no other. A busy one needs its processors for work. */
const QUIET_AFTER = 32;

type Waiter = { resolve(output: unknown): void; reject(error: Error): void };

type Remote<Table> = {
  readonly [Name in keyof Table]: Table[Name] extends (view: never, ...input: infer Input) => infer Output
    ? (...input: Input) => Promise<Output>
    : never;
};

export interface Ledger extends Remote<typeof COMMANDS>, Remote<typeof QUERIES>, Followers {
  /** The same commands. One that cannot be written now will be, before anything else is. */
  readonly insist: Remote<typeof COMMANDS>;
  /** Copies the ledger to a file, with no authority left in the copy. */
  backUp(request: BackingUp): Promise<Checkpoint>;
  /** The ledger's time, as near as the broker can tell without asking. */
  now(): number;
  /** `listener` hears how long each commit took. */
  onCommit(listener: (ms: number) => void): void;
  close(): Promise<void>;
}

/** `hear` is given each message before the calls that it answers are. */
function startThread(
  opening: Opening,
  clock: Clock,
  desktop: () => Desktop,
  hear: (replies: LedgerReplies) => void,
) {
  const thread = new Worker(builtPath("bin/ledger-thread.js"), {
    workerData: opening,
    resourceLimits: RESOURCE_LIMITS,
  });
  const waiting = new Roster<number, Waiter>();
  let [queue, lastId, skew] = [[] as LedgerCall[], 0, 0];
  let lastOverlap = -QUIET_AFTER;
  const isQuiet = (): boolean => lastId - lastOverlap >= QUIET_AFTER;
  let closed: OpaqueError | undefined;

  function send(): void {
    if (queue.length > 0)
      thread.postMessage(
        JSON.stringify({
          clock: clock(),
          desktop: desktop(),
          isQuiet: isQuiet(),
          calls: queue,
        } satisfies LedgerCalls),
      );
    queue = [];
  }

  const ask = (name: string, input: unknown, insists?: true): Promise<unknown> =>
    new Promise((resolve, reject) => {
      if (closed) return reject(closed);
      const id = ++lastId;
      waiting.set(id, { resolve, reject });
      if (waiting.size > 1) lastOverlap = id;
      const queued = queue.push({ id, name, input, insists });
      if (queued === CALLS_PER_MESSAGE || waiting.size === 1) send();
      else if (queued === 1) setImmediate(send);
      if (isQuiet() && !opening.postgres) stayAwake(AWAKE_MS, () => id === lastId && waiting.size > 0);
    });

  thread.on("message", (json: string) => {
    const message = JSON.parse(json) as LedgerReplies;
    skew = message.skewMs ?? 0;
    hear(message);
    for (const { id, output, refusal, crash } of message.replies) {
      const { resolve, reject } = waiting.take(id) as Waiter;
      if (refusal) reject(new OpaqueError(refusal.code, refusal.message, refusal.hint, refusal.context));
      else if (crash !== undefined) reject(Object.assign(new Error("The ledger failed."), { stack: crash }));
      else resolve(output);
    }
  });

  thread.once("exit", () => {
    closed = new OpaqueError(
      "ledger_unavailable",
      "The broker is stopping.",
      "Ask again once it has restarted.",
    );
    for (const { reject } of waiting) reject(closed);
  });
  return { thread, ask, now: (): number => clock() + skew };
}

export async function openLedger(
  opening: Opening,
  clock: Clock,
  desktop = (): Desktop => NO_DESKTOP,
): Promise<Ledger> {
  const { hear, ...followers } = createFollowers((range) => ledger.slice(range));
  const commits = new EventEmitter<{ commit: [ms: number] }>();
  const { thread, ask, now } = startThread(opening, clock, desktop, ({ notice, commitMs }) => {
    if (notice) hear(notice);
    if (commitMs !== undefined) commits.emit("commit", commitMs);
  });

  const remote = <T extends object>(own: Partial<T>, names: readonly string[], insists?: true): T =>
    Object.assign(
      Object.fromEntries(names.map((name) => [name, (input: unknown) => ask(name, input, insists)])),
      own,
    ) as T;

  async function close(): Promise<void> {
    const exited = once(thread, "exit");
    await ask("close", undefined);
    await exited;
  }

  const names = (await ask("open", undefined).catch(async (error: unknown) => {
    await thread.terminate();
    throw error;
  })) as string[];
  const onCommit = (listener: (ms: number) => void): void => void commits.on("commit", listener);
  const own = { insist: remote<Ledger["insist"]>({}, names, true), ...followers, now, onCommit, close };
  const ledger: Ledger = remote<Ledger>(own, names);
  return ledger;
}

/** Copies the ledger in a file to PostgreSQL, and leaves the file unable to start. */
export async function moveLedger(opening: Required<Opening>, clock: Clock): Promise<Checkpoint> {
  const { thread, ask } = startThread(
    opening,
    clock,
    () => NO_DESKTOP,
    () => {},
  );
  return ask("move", undefined).finally(() => thread.terminate()) as Promise<Checkpoint>;
}
