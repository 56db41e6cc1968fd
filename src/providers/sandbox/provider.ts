import type { Readable } from "node:stream";
import { finished } from "node:stream/promises";
import { setTimeout as delay } from "node:timers/promises";
import type { SandboxExecResult } from "../../../gen/plain.js";
import { type Attempt, defineOperation, defineProvider, type Provider } from "../../action/provider.js";
import { exact, slashed } from "../../canonical/spelling.js";
import { invalid, isOpaqueError } from "../../contract/error.js";
import { NotStarted } from "../../http/transport.js";
import type { Running } from "../../sandbox/launch.js";
import { type OutputWatch, type Unclean, watchOutput } from "../../sandbox/output.js";
import {
  confinementOf,
  confinementSpelling,
  createSandboxes,
  type Sandboxes,
  type ShownProfile,
} from "../../sandbox/sandboxes.js";

/** For the last output to arrive. Only a process that escaped an unconfined command holds the pipes longer. */
const DRAIN_MS = 1000;

/** An exit code above this tells of a signal. */
const SIGNALLED = 128;

/** It names no host, and gives no count: the command chooses those, and could spell a secret with them. */
const REFUSED =
  "A connection was refused, as the profile's network.allow does not list it. To see where to, the broker's owner runs the command without secrets: `opaque profile check NAME -- COMMAND`.";

/** Reads a stream to its end and keeps only its length. */
function meter(stream: Readable): { bytes: number } {
  const counted = { bytes: 0 };
  stream.on("data", ({ length }: Buffer) => {
    counted.bytes += length;
  });
  return counted;
}

async function supervise(
  running: Running,
  { timeout_secs, max_output_bytes }: ShownProfile,
  attempt: Attempt,
  watch: OutputWatch,
): Promise<SandboxExecResult> {
  const started = performance.now();
  const outputs = [running.stdout, running.stderr];
  const [stdout, stderr] = [meter(running.stdout), meter(running.stderr)];
  for (const output of outputs) watch.take(output);
  let ended_by: SandboxExecResult["ended_by"];
  const end = (cause: SandboxExecResult["ended_by"]) => (): void => {
    ended_by ??= cause;
    running.kill();
  };
  const timer = setTimeout(end("timeout"), timeout_secs * 1000);
  attempt.revoked.addEventListener("abort", end("revocation"));
  if (attempt.revoked.aborted) end("revocation")();
  running.endInput();

  const exit_code = await running.exited;
  const ending = { exit_code, ended_by, duration_ms: Math.round(performance.now() - started) };
  clearTimeout(timer);
  await Promise.race([Promise.allSettled(outputs.map((output) => finished(output))), delay(DRAIN_MS)]);
  for (const output of outputs) output.destroy();

  if (ending.ended_by) attempt.note(`The broker ended the command: ${ending.ended_by}.`);
  const { refused, failures } = running.trouble();
  if (refused.length > 0) attempt.note(REFUSED);
  for (const failure of failures) attempt.note(`A host in network.allow ${failure}.`);
  const hasLeftSecret = await watch.finish(exit_code > SIGNALLED);
  return {
    ...ending,
    left_secret: hasLeftSecret || undefined,
    stdout_length: Math.min(stdout.bytes, max_output_bytes),
    stderr_length: Math.min(stderr.bytes, max_output_bytes),
    truncated: Math.max(stdout.bytes, stderr.bytes) > max_output_bytes,
  };
}

function notStarted(error: unknown): never {
  throw isOpaqueError(error) ? new NotStarted(error) : error;
}

export const sandbox: Provider = defineProvider({
  name: "sandbox",
  load: (_section, env, _stopped, surroundings) => ({
    ...createSandboxes(surroundings, env),
    unclean: new Map() as Unclean,
  }),
  credentials: () => [],
  operations: [
    defineOperation({
      name: "sandbox.exec",
      targetFields: {
        profile: exact,
        command: exact,
        project_dir: slashed(exact),
        confinement: confinementSpelling,
      },
      prepare({ profile, command }, sandboxes: Sandboxes & { unclean: Unclean }) {
        if (/^(-|$)/.test(command[0] ?? "") || command.some((argument) => argument.includes("\0"))) {
          throw invalid(
            "command is not a program and its arguments.",
            "Start it with a program's name, and put no NUL in it.",
          );
        }
        const { params, ...captured } = sandboxes.capture(profile);
        const confinement = confinementOf(params);
        return {
          ...captured,
          params: { ...params, profile, command },
          target: { profile, command: JSON.stringify(command), project_dir: params.project_dir, confinement },
          credentials: [],
          resource: `profile:${profile}`,
        };
      },
      async run(params, attempt, sandboxes) {
        const start = await sandboxes.ready(attempt);
        return attempt.send(async (permit) => {
          const watch = await watchOutput(params, attempt, sandboxes.unclean).catch(notStarted);
          const running = await start(params.command)(permit).catch(async (error: unknown) => {
            await watch.abandon();
            return notStarted(error);
          });
          return supervise(running, params, attempt, watch);
        });
      },
    }),
  ],
});
