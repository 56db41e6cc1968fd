// A profile's log_file, which gets a command's output with its secrets masked.
import { randomUUID } from "node:crypto";
import { type FileHandle, lstat, mkdir, open, rename, rm } from "node:fs/promises";
import { basename, dirname } from "node:path";
import type { Readable } from "node:stream";
import { conflict } from "../contract/error.js";
import { systemReason } from "../host/text-file.js";
import { type Scrubber, startScrubbing } from "../secrets/scrub.js";
import { type HeldDirectory, holdDirectory, inDirectory } from "./held-directory.js";

/** The broker cannot give a file to another user. For such a caller, the directories above decide who gets this far. */
const [OWN_MODE, SHARED_MODE, DIRECTORY_MODE] = [0o600, 0o644, 0o755];

async function holdOrMake(path: string): Promise<HeldDirectory> {
  try {
    return await holdDirectory(path);
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== "ENOENT") throw error;
  }
  await inDirectory(holdOrMake(dirname(path)), ({ entry }) => mkdir(entry(basename(path))));
  const made = await holdDirectory(path);
  await made.handle.chmod(DIRECTORY_MODE).catch(() => {});
  return made;
}

/** A new file takes the name. What had it is never opened, so nothing is written through a link of either kind. */
function replaceWithEmpty(path: string, mode: number): Promise<FileHandle> {
  return inDirectory(holdOrMake(dirname(path)), async ({ entry }) => {
    const draft = entry(`.draft-${randomUUID()}`);
    const file = await open(draft, "ax+", OWN_MODE);
    try {
      await file.chmod(mode);
      await rename(draft, entry(basename(path)));
      return file;
    } catch (error) {
      await Promise.allSettled([file.close(), rm(draft)]);
      throw error;
    }
  });
}

export interface LogFile {
  /** Reads a stream until it ends or is destroyed. */
  take(stream: Readable): void;
  /** Once the streams are over, leaves all the output at the log's path, masked. Never rejects. */
  settle(wasKilled: boolean): Promise<void>;
  /** `footer` follows the output, as it is. Gives notes for the receipt, and never rejects. */
  close(footer: Buffer): Promise<string[]>;
}

export async function openLogFile(
  path: string,
  maxBytes: number,
  scrubber: Scrubber,
  readerUid: number | undefined,
): Promise<LogFile> {
  const mode = readerUid === undefined || readerUid === process.getuid?.() ? OWN_MODE : SHARED_MODE;
  let file = await replaceWithEmpty(path, mode).catch((error: unknown) => {
    throw conflict(
      `The profile's log_file ${path} cannot be written: ${systemReason(error)}.`,
      "Name a file in a directory that the broker's user can write to, and ask again.",
    );
  });
  const notes = new Set<string>();
  const failed = (error: unknown): void => void notes.add(`The log is incomplete: ${systemReason(error)}.`);
  const lastWords: Promise<Buffer>[] = [];
  let size = 0;

  /** A failure must not keep the streams from being read, or the command would wait for ever. */
  async function append(masked: Buffer, limit = maxBytes): Promise<void> {
    const fitting = masked.subarray(0, Math.max(0, limit - size));
    if (fitting.length < masked.length) notes.add("The log was cut at the profile's max_output_bytes.");
    size += fitting.length;
    if (fitting.length > 0) await file.appendFile(fitting).catch(failed);
  }

  /** Each stream is masked by itself, or the other could fall in the middle of a secret. */
  async function copy(stream: Readable): Promise<Buffer> {
    const scrubbing = startScrubbing(scrubber);
    try {
      for await (const chunk of stream) await append(size < maxBytes ? scrubbing.next([chunk]) : chunk);
      return scrubbing.flush();
    } catch {
      notes.add("The log is incomplete: something still held the command's output open when it ended.");
      return Buffer.alloc(0);
    }
  }

  /** Many a build empties its directory or moves an old log aside, and a script may write to this very file. */
  async function isDisturbed(): Promise<boolean> {
    const [ours, named] = await Promise.all([file.stat(), lstat(path).catch(() => undefined)]);
    return named?.ino !== ours.ino || named.dev !== ours.dev || ours.size !== size;
  }

  async function writeAgain(): Promise<Buffer> {
    const disturbed = file;
    [file, size] = [await replaceWithEmpty(path, mode), 0];
    return copy(disturbed.createReadStream({ start: 0, end: maxBytes + scrubber.reach }));
  }

  return {
    take: (stream) => void lastWords.push(copy(stream)),
    async settle(wasKilled) {
      // A command that was killed may have got only half way through a secret.
      const endWith = async (word: Buffer): Promise<unknown> => wasKilled || append(word);
      for (const word of await Promise.all(lastWords)) await endWith(word);
      try {
        if (await isDisturbed()) await endWith(await writeAgain());
      } catch (error) {
        failed(error);
      }
    },
    async close(footer) {
      await append(footer, Number.POSITIVE_INFINITY);
      await file.close().catch(failed);
      return [...notes];
    },
  };
}
