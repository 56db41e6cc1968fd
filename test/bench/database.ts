// Queries and COPY on a declared database, beside PgBouncer. Each way reaches the server with SCRAM and verified TLS.
import { execFile } from "node:child_process";
import { chmodSync, existsSync, mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { dirname, join } from "node:path";
import { promisify } from "node:util";
import { CA_FILE, TLS } from "../support/tls.js";
import { postgresProgram, startPostgres } from "../support/vault.js";
import { BENCH_TOKEN, serve, startOpaque } from "./subjects.js";

const PGBOUNCER = "/usr/sbin/pgbouncer";
const CLIENTS = 10;
/** A turn starts on new server processes, with cold caches, except behind PgBouncer. A short one would measure those. */
const SECS_PER_TURN = 4;
/** A hundred megabytes, in rows that cost the server little. */
const ROWS = "SELECT repeat('x', 9999) FROM generate_series(1, 10000)";
const COPY_MB = 100;
const RULE =
  '[[rules]]\nname = "all"\noperation_pattern = "database.connect"\nallow = true\napproval.require = "never"\n';

/** In a session of its own, as a real client is. Linux would otherwise give it and the relay one share of the CPU between them. */
const client = (name, ...args) =>
  promisify(execFile)("/usr/bin/setsid", ["--wait", postgresProgram(name), ...args], { env: {} });

async function pgbench(url, options, secs) {
  const { stdout } = await client("pgbench", ...`-S -n ${options} -T ${Math.ceil(secs)}`.split(" "), url);
  return Number(/^tps = ([\d.]+)/m.exec(stdout)[1]);
}

async function copyRate(url, command) {
  const { stdout } = await client("psql", "-X", "-c", "\\timing", "-c", `\\copy ${command}`, url);
  return (COPY_MB * 1000) / Number(/^Time: ([\d.]+) ms/m.exec(stdout)[1]);
}

/** The load goes to a run's own socket, as a client inside the run does. */
async function startRun(home, port, root) {
  const config = `[databases.bench]\nurl = "postgres://app@127.0.0.1:${port}/bench"\npassword = "env:BENCH_API_TOKEN"\nca_file = "${CA_FILE}"`;
  const broker = await startOpaque(home, RULE, { config, root });
  const { socket } = await broker.client.agents.startAgent({ name: "bench" });
  return { stop: broker.stop, url: `postgresql://bench@:1/bench?host=${dirname(socket)}` };
}

/** As near to the broker as it can be set: a Unix socket with no password, and a server connection for each client. */
async function startPgBouncer(port) {
  const directory = mkdtempSync(join(tmpdir(), "opaque-bench-"));
  chmodSync(directory, 0o711);
  mkdirSync(join(directory, "run"));
  chmodSync(join(directory, "run"), 0o777);
  writeFileSync(join(directory, "ca"), TLS.cert);
  const settings = [
    `[databases]\nbench = host=127.0.0.1 port=${port} user=app password=${BENCH_TOKEN}`,
    `[pgbouncer]\nunix_socket_dir = ${directory}/run\nauth_type = any\npool_mode = session`,
    `server_tls_sslmode = verify-ca\nserver_tls_ca_file = ${directory}/ca\nlog_connections = 0\nlog_disconnections = 0`,
  ];
  writeFileSync(join(directory, "ini"), `${settings.join("\n")}\n`);
  const user = process.getuid() === 0 ? ["--user", "postgres"] : [];
  const { stop } = await serve(PGBOUNCER, [...user, join(directory, "ini")], {}, "process up");
  return {
    stop: () => stop().then(() => rmSync(directory, { recursive: true })),
    url: `postgresql://app@:6432/bench?host=${directory}/run`,
  };
}

export async function besidePgBouncer({ scratch, say, inTurns, secs, baseline }) {
  if (!existsSync(PGBOUNCER)) throw new Error("Run `npm run setup:integration -- --bench` first.");
  say("Beside PgBouncer");
  const { port, query, stop } = await startPostgres();
  const all = {
    direct: {
      url: `postgresql://app:${BENCH_TOKEN}@127.0.0.1:${port}/bench?sslmode=verify-ca&sslrootcert=${CA_FILE}`,
      stop,
    },
  };
  try {
    await query(`CREATE ROLE app LOGIN PASSWORD '${BENCH_TOKEN}'`);
    await query("CREATE DATABASE bench OWNER app");
    await client("pgbench", "--initialize", "--quiet", all.direct.url);
    const rows = join(scratch, "rows");
    await copyRate(all.direct.url, `(${ROWS}) TO '${rows}'`);
    await client("psql", "-Xc", "CREATE TABLE nothing (line text)", all.direct.url);
    all.opaque = await startRun(join(scratch, "database"), port);
    all.pgbouncer = await startPgBouncer(port);
    if (baseline) all.baseline = await startRun(join(scratch, "database-baseline"), port, baseline);
    const each = (measure) =>
      inTurns(Object.fromEntries(Object.entries(all).map(([name, { url }]) => [name, () => measure(url)])));
    return {
      clients: CLIENTS,
      rate: await each((url) => pgbench(url, `-c ${CLIENTS} -j 2`, secs * SECS_PER_TURN)),
      query_ms: await each(async (url) => 1000 / (await pgbench(url, "-c 1", secs))),
      connect_ms: await each(async (url) => 1000 / (await pgbench(url, "-c 1 --connect", secs))),
      out_mb_s: await each((url) => copyRate(url, `(${ROWS}) TO '/dev/null'`)),
      in_mb_s: await each((url) => copyRate(url, `nothing FROM '${rows}' WHERE false`)),
    };
  } finally {
    for (const way of Object.values(all).reverse()) await way.stop();
  }
}
