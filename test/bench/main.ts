// `npm run bench`. The method is in docs/performance.md.
import {
  closeSync,
  fsyncSync,
  mkdtempSync,
  openSync,
  readdirSync,
  rmSync,
  statSync,
  writeSync,
} from "node:fs";
import { cpus, tmpdir } from "node:os";
import { join } from "node:path";
import { parseArgs } from "node:util";
import { withVariedLog } from "./console.js";
import { besidePgBouncer } from "./database.js";
import { throughEachDoor } from "./doors.js";
import { besideDirectGit } from "./git.js";
import { besideGh } from "./github.js";
import { drive, forSeconds, median } from "./load.js";
import { besideLongWork } from "./long-work.js";
import { besideProxies } from "./proxy.js";
import { besideLocal } from "./remote.js";
import { table } from "./report.js";
import { besideSandboxRuntime } from "./run.js";
import { besideVaultCli } from "./start.js";
import {
  CLI,
  megabytes,
  rulesOf,
  runNode,
  startEcho,
  startOpaque,
  startRaftVault,
  startVault,
} from "./subjects.js";
import { onPostgres } from "./team.js";

const { values: flags } = parseArgs({
  options: {
    json: { type: "boolean" },
    only: { type: "string" },
    feature: { type: "string" },
    baseline: { type: "string" },
    rounds: { type: "string", default: "12" },
    calls: { type: "string", default: "500000" },
    secs: { type: "string", default: "1" },
  },
});
const [calls, secs, rounds] = [flags.calls, flags.secs, flags.rounds].map(Number);
if (!(calls >= 1000 && secs > 0 && rounds >= 4))
  throw new Error("Give --calls at least 1000, --secs above 0, and --rounds at least 4.");
const CALLERS = 64;
const WARM_UP_ROUNDS = 2;

const scratch = mkdtempSync(join(tmpdir(), "opaque-bench-"));
process.on("exit", () => rmSync(scratch, { recursive: true, force: true }));
process.on("SIGINT", () => process.exit(130));
const say = (text) => console.error(`${text}…`);

function meanOfMiddleHalf(values) {
  const middle = values.toSorted((a, b) => a - b).slice(values.length / 4, -values.length / 4);
  return middle.reduce((sum, value) => sum + value) / middle.length;
}

/** Takes many short turns among the measurements, so that a slow spell of the machine falls on all alike. */
async function inTurns(measurements) {
  const entries = Object.entries(measurements).map(([name, measure]) => ({ name, measure, seen: [] }));
  for (let round = 0; round < WARM_UP_ROUNDS + rounds; round++) {
    for (const { measure, seen } of entries) seen.push(await measure());
  }

  return Object.fromEntries(
    entries.map(({ name, seen }) => [name, meanOfMiddleHalf(seen.slice(WARM_UP_ROUNDS))]),
  );
}

const rateOf = (open) => async () => (await forSeconds(open, CALLERS, secs)).rate;
const latencyOf = (open) => async () => (await forSeconds(open, 1, secs / 3)).median_ms;
const timeOf = (args, env) => async () => (await runNode(args, env)).ms;

async function lastRecords({ env }, ...filter) {
  return JSON.parse((await runNode([CLI, "--json", "audit", "tail", "--limit", "1", ...filter], env)).stdout)
    .records;
}

function syncMs() {
  const file = openSync(join(scratch, "synced"), "a");
  const times = Array.from({ length: 300 }, () => {
    const start = performance.now();
    writeSync(file, Buffer.alloc(4096));
    fsyncSync(file);
    return performance.now() - start;
  });
  closeSync(file);
  return median(times);
}

async function besideReferences() {
  say("Beside an echo and Vault");
  const all = {
    echo: await startEcho(join(scratch, "echo.sock")),
    vault: await startVault(scratch),
    raft: await startRaftVault(join(scratch, "raft")),
    opaque: await startOpaque(join(scratch, "beside")),
    ...(flags.baseline && {
      baseline: await startOpaque(join(scratch, "baseline"), undefined, { root: flags.baseline }),
    }),
  };
  const each = (measure) =>
    Object.fromEntries(Object.entries(all).map(([name, { open }]) => [name, measure(open)]));
  const rate = await inTurns(each(rateOf));
  const vault_mb = megabytes(all.vault.pid);
  const latency_ms = await inTurns({ ...each(latencyOf), sync: syncMs });
  await Promise.all(Object.values(all).map(({ stop }) => stop()));
  return { rate, latency_ms, vault_mb };
}

async function withManyRules() {
  say("With 10 rules and with 10,000");
  const few = await startOpaque(join(scratch, "few"), rulesOf(10));
  const many = await startOpaque(join(scratch, "many"), rulesOf(10_000));
  const rules_rate = await inTurns({ few: rateOf(few.open), many: rateOf(many.open) });
  const denial_rate = await inTurns({ few: rateOf(few.openDenied), many: rateOf(many.openDenied) });
  // Each call is decided anew, and its count is committed before the answer. Only the records are folded.
  const [{ rule }] = await lastRecords(many, "--type", "denial");
  if (rule !== "rule-9998") throw new Error(`The listings were denied by ${rule}.`);
  await Promise.all([few.stop(), many.stop()]);
  return { rules_rate, denial_rate };
}

/** Runs a command that reads the whole log, while one caller goes on calling. */
async function readWholeLog(broker, args, records) {
  let [isDone, daemon_mb] = [false, 0];
  const sampler = setInterval(() => {
    daemon_mb = Math.max(daemon_mb, megabytes(broker.pid));
  }, 100);
  const [{ ms, peak_mb }, { worst_ms }] = await Promise.all([
    runNode([CLI, ...args], broker.env, true).finally(() => {
      isDone = true;
    }),
    drive(broker.open, 1, () => isDone, 50),
  ]);
  clearInterval(sampler);
  return { records, rate: (records * 1000) / ms, cli_mb: peak_mb, daemon_mb, worst_call_ms: worst_ms };
}

async function withLongLog() {
  const [longHome, emptyHome] = [join(scratch, "long"), join(scratch, "empty")];
  let long = await startOpaque(longHome);
  const [memory_mb, verify, exported] = [[], [], []];
  for (let tenth = 1; tenth <= 10; tenth++) {
    say(`Calls ${((tenth - 1) * calls) / 10} to ${(tenth * calls) / 10}`);
    await drive(long.open, CALLERS, (made) => made >= calls / 10);
    memory_mb.push(megabytes(long.pid));
  }
  await long.stop();
  const bytesIn = (home) =>
    readdirSync(home, { recursive: true }).reduce((sum, name) => sum + statSync(join(home, name)).size, 0);
  await (await startOpaque(emptyHome)).stop();
  const bytes_per_call = (bytesIn(longHome) - bytesIn(emptyHome)) / calls;

  say("With that log and with an empty one");
  const startTime = (home) => async () => {
    const started = await startOpaque(home);
    await started.stop();
    return started.start_ms;
  };
  const start_ms = await inTurns({ empty: startTime(emptyHome), long: startTime(longHome) });
  long = await startOpaque(longHome);
  const empty = await startOpaque(emptyHome);
  const tail = ({ env }) => timeOf([CLI, "audit", "tail"], env);
  const tail_ms = await inTurns({ empty: tail(empty), long: tail(long) });

  say("Verifying and exporting");
  async function readAll(broker, name) {
    const records = (await lastRecords(broker))[0].seq + 1;
    verify.push(await readWholeLog(broker, ["audit", "verify"], records));
    exported.push(await readWholeLog(broker, ["evidence", "export", "--out", join(scratch, name)], records));
  }
  await readAll(long, "export-long");
  const log_rate = await inTurns({ empty: rateOf(empty.open), long: rateOf(long.open) });
  await Promise.all([empty.stop(), long.stop()]);
  // The other log has grown meanwhile, and gives a second size to judge linearity by.
  const short = await startOpaque(emptyHome);
  await readAll(short, "export-short");
  await short.stop();
  return { calls, bytes_per_call, memory_mb, start_ms, tail_ms, log_rate, verify, export: exported };
}

const PARTS = {
  vault: besideReferences,
  start: () => besideVaultCli({ scratch, say, inTurns }),
  rules: withManyRules,
  log: withLongLog,
  ...besideLongWork({ scratch, calls, say, inTurns, secs }),
  console: () => withVariedLog({ scratch, calls, say }),
  run: () => besideSandboxRuntime({ scratch, say, inTurns }),
  git: () => besideDirectGit({ scratch, say }),
  github: () => besideGh({ scratch, say }),
  doors: () => throughEachDoor({ scratch, say, calls, rounds, only: flags.feature }),
  proxy: () => besideProxies({ scratch, say, inTurns, secs }),
  remote: () => besideLocal({ scratch, say, inTurns, rateOf, latencyOf }),
  team: () => onPostgres({ scratch, say, inTurns, secs }),
  database: () => besidePgBouncer({ scratch, say, inTurns, secs, baseline: flags.baseline }),
};
const chosen = flags.only?.split(",") ?? Object.keys(PARTS);
if (!chosen.every((name) => Object.hasOwn(PARTS, name)))
  throw new Error(`--only takes some of ${Object.keys(PARTS)}.`);

const figures = { machine: { cpu: cpus()[0].model, cores: cpus().length, node: process.version } };
for (const name of chosen) figures[name] = await PARTS[name]();
console.log(flags.json ? JSON.stringify(figures, null, 2) : table(figures));
