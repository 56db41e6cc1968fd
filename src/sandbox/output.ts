// What becomes of all that a command writes: its output, and the files in its write paths.
import type { Readable } from "node:stream";
import type { Attempt } from "../action/provider.js";
import { printable } from "../canonical/display.js";
import { MIN_SECRET_BYTES } from "../secrets/spellings.js";
import { commandSecrets } from "./command-secrets.js";
import { findLeftovers } from "./leftovers.js";
import { openLogFile } from "./log-file.js";
import { outermost } from "./paths.js";
import type { Profile } from "./profile.js";

const SEARCH_MS = 10_000;

/** For each profile whose write paths still hold a secret: when the command that left it started. */
export type Unclean = Map<string, number>;

export interface OutputWatch {
  take(stream: Readable): void;
  /** For a command that never started. */
  abandon(): Promise<unknown>;
  /** Ends the log, searches the write paths and notes both on the receipt. True if a secret was left. */
  finish(wasKilled: boolean): Promise<boolean>;
}

/** Comes before the command starts, and throws if its log cannot be had. */
export async function watchOutput(
  { profile, secrets, log_file, write_paths, max_output_bytes }: Omit<Profile, "env"> & { profile: string },
  attempt: Attempt,
  unclean: Unclean,
): Promise<OutputWatch> {
  const values = await Promise.all(Object.values(secrets).map((ref) => attempt.secret(ref)));
  const { certain, all, hasShort } = commandSecrets(values);
  const log =
    log_file === undefined
      ? undefined
      : await openLogFile(log_file, max_output_bytes, all, attempt.callerUid);
  const searched = values.length > 0 ? outermost(write_paths) : [];
  const since = unclean.get(profile) ?? Date.now();
  const naming = log
    ? "The end of the log names it."
    : "With a log_file in the profile, the log names such a file.";

  async function search(): Promise<Buffer[]> {
    const [found, ends] = [[] as Buffer[], Date.now() + SEARCH_MS];
    let isClean = true;
    for (const [index, path] of searched.entries()) {
      // Each gets its share of the time that is left.
      const until = Date.now() + (ends - Date.now()) / (searched.length - index);
      const left = await findLeftovers(path, { scrubber: certain, since, until });
      isClean &&= left.isComplete && left.found.length === 0;
      found.push(...left.found);
      if (left.found.length > 0)
        attempt.note(
          `WARNING: a file in ${path} holds one of the command's secrets. Remove it before anything reads or publishes it. ${naming}`,
        );
      if (!left.isComplete)
        attempt.note(
          `Not all of ${path} was searched for the command's secrets: there was too much, or some could not be read.`,
        );
    }
    if (found.length > 0) unclean.set(profile, since);
    if (isClean) unclean.delete(profile);
    if (hasShort && searched.length > 0)
      attempt.note(
        `A secret of under ${MIN_SECRET_BYTES} bytes turns up by chance, so the write paths were not searched for it.`,
      );
    return found;
  }

  return {
    take: (stream) => log?.take(stream),
    abandon: async () => log?.close(Buffer.alloc(0)),
    async finish(wasKilled) {
      await log?.settle(wasKilled);
      const found = await search();
      // Masked before it is escaped, which could change how a secret is spelt.
      const lines = found.map((path) => `\nopaque: a secret is in ${printable(String(all.whole(path)))}`);
      const footer = Buffer.from(lines.length > 0 ? `${lines.join("")}\n` : "");
      for (const note of (await log?.close(footer)) ?? []) attempt.note(note);
      return found.length > 0;
    },
  };
}
