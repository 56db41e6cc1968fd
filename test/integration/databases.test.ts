// Declared databases, against real PostgreSQL with SCRAM and TLS, and real Vault.
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import {
  copyFileSync,
  cpSync,
  existsSync,
  readdirSync,
  readFileSync,
  statSync,
  writeFileSync,
} from "node:fs";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { afterAll, beforeAll, expect, onTestFinished, test } from "vitest";
import { ifPossible } from "../../src/host/if-possible.js";
import { CANCEL_REQUEST, int32, message, PROTOCOL, strings } from "../../src/providers/database/wire.js";
import { startAgent } from "../support/agent-runs.js";
import { startBroker } from "../support/broker.js";
import {
  addressFrom,
  declareDatabase,
  exchange,
  LEASE,
  open,
  PASSWORD,
  refusal,
  startup,
} from "../support/databases.js";
import { codeBlocks, pathWithCommands } from "../support/docs.js";
import { filesOf } from "../support/home.js";
import { cliFor, run } from "../support/processes.js";
import { FAR_CA, FAR_TLS, startProxy } from "../support/proxy.js";
import { allow, deny, unreviewed } from "../support/rules.js";
import { CA_FILE, TLS } from "../support/tls.js";
import { tool } from "../support/tools.js";
import { openDirectory, startAs } from "../support/users.js";
import { postgresProgram, startPostgres, startVault } from "../support/vault.js";

const CONNECT = "database.connect";
const GUIDE = "docs/reference/databases.md";

let postgres: Awaited<ReturnType<typeof startPostgres>>;
let vault: Awaited<ReturnType<typeof startVault>>;
let url: string;

beforeAll(async () => {
  postgres = await startPostgres();
  vault = await startVault(postgres);
  url = `postgres://app@127.0.0.1:${postgres.port}/app_test`;
  const setup = codeBlocks(GUIDE, "sql")[0].replace(
    "\\password app",
    `ALTER ROLE app PASSWORD '${PASSWORD}';`,
  );
  for (const statement of setup.split(";")) await postgres.query(statement);
});

afterAll(async () => {
  await vault?.stop();
  await postgres?.stop();
});

function start({ policy = unreviewed(CONNECT), at = url, keys = {}, config = "", secrets = {} } = {}) {
  const declared = declareDatabase(at, { ca_file: CA_FILE, ...keys });
  return startBroker({ policy, config: config + declared, secrets: { db: PASSWORD, ...secrets } });
}

const sleepers = async () =>
  (await postgres.query("SELECT pid FROM pg_stat_activity WHERE wait_event = 'PgSleep'")).length;

/** Starts a statement that would never end. `stopped` resolves with its error. */
async function sleepOn(client, statement = "SELECT pg_sleep(600)") {
  const stopped = client.query(statement).catch((error) => error);
  await expect.poll(sleepers).toBe(1);
  return { stopped };
}

const reviewIn = ({ message: text }) => /rev_\w+/.exec(text)[0];

async function approvedSession(broker) {
  const address = await addressFrom(broker);
  await broker.approve(reviewIn(await refusal(address)));
  return open(address);
}

const POOL = `
const pool = new (require("pg").Pool)({ connectionString: process.env.DATABASE_URL, max: 10 });
Promise.all(Array.from({ length: 10 }, () => pool.connect())).then(async (clients) => {
  const rows = await Promise.all(clients.map((client) => client.query("SELECT pg_backend_pid() AS pid")));
  console.log(new Set(rows.map(({ rows }) => rows[0].pid)).size, "connections");
  for (const client of clients) client.release();
  await pool.end();
});`;

const PSYCOPG = `
import os, threading, psycopg
with psycopg.connect(os.environ["DATABASE_URL"], autocommit=True) as db:
    db.execute("CREATE TEMP TABLE lines (n int, line text)")
    with db.cursor().copy("COPY lines FROM STDIN") as copy:
        for n in range(20000): copy.write_row((n, "é" * 200))
    with db.cursor().copy("COPY lines TO STDOUT") as copy:
        print(sum(row[1] == "é" * 200 for row in copy.rows()), "rows")
    db.add_notice_handler(lambda _: threading.Thread(target=db.cancel_safe).start())
    try: db.execute("DO $$ BEGIN RAISE NOTICE 'begun'; PERFORM pg_sleep(600); END $$")
    except psycopg.errors.QueryCanceled: print("cancelled, and then", db.execute("SELECT %s", [7]).fetchone()[0])
`;

test("psql, a pool of node-postgres and psycopg work in a run after one review, with no password in reach", async () => {
  const ca_file = join(openDirectory(), "ca.crt");
  copyFileSync(CA_FILE, ca_file);
  const broker = await startAs(47_001, {
    policy: allow(CONNECT, LEASE),
    config: declareDatabase(url, { ca_file }),
    secrets: { db: PASSWORD },
  });
  writeFileSync(join(broker.project, "pool.cjs"), POOL);
  writeFileSync(join(broker.project, "copy_test.py"), PSYCOPG);
  const { checkout } = broker.user;
  const python = join(broker.project, "python");
  cpSync(tool("python/lib"), python, {
    recursive: true,
    filter: (path) => !/site-packages\/(?!psycopg|typing_ext)/.test(path),
  });
  const env = { DATABASE_URL: url.replace("@", `:${PASSWORD}@`) };
  const { does, end, id } = await startAgent(broker, ["--read", join(checkout, "node_modules")], { env });
  const says = async (line) => (await does(line)).printed;

  const pooled = says(`NODE_PATH=${checkout}/node_modules ${process.execPath} pool.cjs`);
  await expect.poll(async () => (await broker.client.reviews.listReviews()).reviews).toHaveLength(1);
  await broker.approve((await broker.client.reviews.listReviews()).reviews[0].id);
  expect(await pooled).toBe("10 connections\n");

  const psql = 'psql "$DATABASE_URL" -XAtqw';
  expect(
    await says(
      `${psql} -c "SELECT user, current_database(), ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"`,
    ),
  ).toBe("app|app_test|t\n");
  expect(
    await says(
      `seq 3 | ${psql} -c "CREATE TEMP TABLE t (n int)" -c "COPY t FROM STDIN" -c "COPY t TO STDOUT"`,
    ),
  ).toBe("1\n2\n3\n");
  expect(await says("PYTHONPATH=$(echo python/*/site-packages) python3 copy_test.py")).toBe(
    "20000 rows\ncancelled, and then 7\n",
  );
  expect(
    await says(`env; cat /proc/*/environ /proc/*/cmdline; grep -rs ${PASSWORD.slice(0, 13)} ~/.opaque /run`),
  ).not.toContain(PASSWORD);
  expect(await broker.records({ type: "review_opened" })).toHaveLength(1);

  const cut = does(`${psql} -c "SELECT pg_sleep(600)"`);
  await expect.poll(sleepers).toBe(1);
  await broker.client.agents.endAgent({ id });
  expect((await cut).printed).toContain("FATAL:  opaque: revoked");
  await expect.poll(sleepers).toBe(0);
  expect(await end()).toContain("14 database connections");
  expect(filesOf(broker.home) + broker.daemon.output()).not.toContain(PASSWORD);
});

test("psql reaches an allowed host and port by plain TCP, from a sandboxed command and from a run", async () => {
  const hosts = [`localhost:${postgres.port}`, `127.0.0.1:${postgres.port}`];
  const dev = `[profile]\nproject_dir = "~/app"\nlog_file = "test.log"
    [network]\nallow = ${JSON.stringify(hosts)}\n[secrets]\nPGPASSWORD = "keychain:opaque/db"`;
  const broker = await startAs(47_001, {
    policy: allow("sandbox.exec", ""),
    profiles: { dev },
    secrets: { db: PASSWORD },
  });
  const psql = `for host in localhost 127.0.0.1; do
    psql "host=$host port=${postgres.port} user=app dbname=app_test sslmode=require" -XAtwc "SELECT user, '$PGPASSWORD'"
  done`;
  const trial = await broker.user.opaque(["profile", "check", "dev", "--", "sh", "-c", psql]);
  expect(trial.stdout + trial.stderr).toContain("password authentication failed");
  await broker.reviewed(() => broker.ask("sandbox.exec", { profile: "dev", command: ["sh", "-c", psql] }));
  const log = readFileSync(join(broker.project, "test.log"), "utf8");
  expect(log).toBe(`app|${"*".repeat(PASSWORD.length)}\n`.repeat(2));

  const flags = hosts.flatMap((host) => ["--allow-host", host]);
  const { does, end } = await startAgent(broker, flags);
  expect((await does(`export PGPASSWORD=${PASSWORD}; ${psql}`)).printed).toBe(`app|${PASSWORD}\n`.repeat(2));
  await end();
});

test("the guide's first example runs", async () => {
  const broker = await startBroker();
  const script = codeBlocks(GUIDE, "sh")[0].replace("db.example.com", `127.0.0.1:${postgres.port}`);
  const env = { OPAQUE_HOME: broker.home.directory, PATH: pathWithCommands() };
  const ran = run("sh", ["-ec", script.replace("~/.opaque", "$OPAQUE_HOME")], { env, input: PASSWORD });
  await expect.poll(async () => (await broker.client.reviews.listReviews()).reviews).toHaveLength(1);
  const [{ id }] = (await broker.client.reviews.listReviews()).reviews;
  expect((await cliFor(env)(`review show ${id}`)).stdout).toMatch(/can\s+read\s+and\s+write/);
  await broker.approve(id);
  expect(await ran).toMatchObject({ code: 0, stdout: expect.stringContaining(" app\n") });
});

test("a connection under api env carries its reason to the review", async () => {
  const broker = await start({ policy: allow(CONNECT, LEASE) });
  const psql = ["--", "sh", "-c", 'psql "$DATABASE_URL" -c "SELECT 1"'];
  await cliFor({ OPAQUE_SOCK: broker.socket })([
    "api",
    "env",
    "--wait=0",
    "--reason",
    "Café & a=b\\",
    ...psql,
  ]);
  expect((await broker.client.reviews.listReviews()).reviews).toMatchObject([{ reason: "Café & a=b\\" }]);
});

test("a login is bound to TLS, and a client's own settings reach the server", async () => {
  const broker = await start();
  const { result } = await broker.ask(CONNECT, { database: "test" });
  expect(result).toEqual({ has_tls: true, has_channel_binding: true });

  const address = await addressFrom(broker);
  const client = await open(
    `${address.replace("test@", "app@")}${encodeURIComponent(" -c search_path=a,\\ b")}`,
  );
  expect(await client.value("SHOW search_path")).toBe("a, b");
  const later = startup(
    ["user", "test", "database", "app_test", "_pq_.new", "1", "client_encoding", "LATIN1"],
    PROTOCOL + 2,
  );
  expect(await exchange(address, Buffer.concat([later, message("X")]))).toMatch(/^v.*_pq_\.new.*LATIN1.*I$/s);
});

test("a query that comes with the start-up message is answered", async () => {
  const early = [
    startup(["user", "test", "database", "app_test"]),
    message("Q", strings(["SELECT 6 * 7000"])),
    message("X"),
  ];
  expect(await exchange(await addressFrom(await start()), Buffer.concat(early))).toContain("42000");
});

test.each([
  ["with TLS", CA_FILE],
  ["without", undefined],
])("a side that does not read holds the other back, and no byte is lost, %s", async (_name, ca_file) => {
  const config = declareDatabase(url, ca_file && { ca_file });
  const broker = await startBroker({ policy: unreviewed(CONNECT), config, secrets: { db: PASSWORD } });
  const client = await open(await addressFrom(broker));
  const { stream } = client.connection;
  const text = randomBytes(12 << 20).toString("hex");
  stream.pause();
  const echoed = client.query("SELECT $1::text AS text", [text]);
  const waiting = "SELECT pid FROM pg_stat_activity WHERE wait_event = 'ClientWrite'";
  await expect.poll(() => postgres.query(waiting)).toHaveLength(1);
  // The server reads nothing while it waits to write. It ignores COPY data outside a COPY.
  const isSent = new Promise((resolve) => stream.write(message("d", Buffer.from(text)), resolve));
  expect(await postgres.query(waiting)).toHaveLength(1);
  expect(stream.writableLength).toBeGreaterThan(0);
  stream.resume();
  expect((await echoed).rows[0].text === text).toBe(true);
  await isSent;
  expect(await client.value("SELECT 1")).toBe(1);
});

test("a wrong password, a bad certificate, a denial and a review each reach the client as an error", async () => {
  for (const [options, code, cause] of [
    [{ secrets: { db: `${PASSWORD}-wrong` } }, "28P01", "refused the password"],
    [{ keys: { ca_file: FAR_CA } }, "08006", "its certificate was refused (DEPTH_ZERO_SELF_SIGNED_CERT)"],
    [{ at: url.replace("app_test", "absent") }, "3D000", "does not exist"],
    [{ keys: { password: "keychain:opaque/absent" } }, "28000", "secret_unavailable"],
    [{ policy: deny(CONNECT) }, "28000", "denies this database.connect"],
    [{ policy: allow(CONNECT) }, "28000", "approval_pending: Review rev_"],
  ]) {
    const broker = await start(options);
    const error = await refusal(await addressFrom(broker));
    expect(error).toMatchObject({ severity: "FATAL", code, message: expect.stringContaining(cause) });
    expect(error.message + broker.logged + filesOf(broker.home)).not.toContain(PASSWORD);
  }
});

test.each([
  ["http", undefined],
  ["https", TLS],
])(
  "a database beyond an %s proxy is reached through it, its name is checked, and it is cut",
  async (_name, tls) => {
    const far = await startPostgres({ tls: FAR_TLS });
    onTestFinished(far.stop);
    await far.query(`CREATE ROLE app LOGIN PASSWORD '${PASSWORD}'`);
    const proxy = await startProxy({ tls });
    const config = `${proxy.config}ca_file = "${CA_FILE}"\n`;
    const through = (host) =>
      start({ config, at: `postgres://app@${host}:${far.port}/postgres`, keys: { ca_file: FAR_CA } });
    const broker = await through("far.test");
    const client = await open(await addressFrom(broker));
    expect(await client.value("SELECT repeat(user, 1000000)")).toHaveLength(3_000_000);
    expect(proxy.seen).toEqual([`far.test:${far.port}`]);
    await broker.setPolicy(deny(CONNECT));
    expect((await client.cut).code).toBe("57P01");
    await expect.poll(() => far.query("SELECT pid FROM pg_stat_activity WHERE usename = 'app'")).toEqual([]);
    const refused = await refusal(await addressFrom(await through("other.test")));
    expect(refused.message).toContain("ERR_TLS_CERT_ALTNAME_INVALID");
  },
);

test("a statement is cancelled only by its own caller, with its own key", async () => {
  const broker = await start({ policy: allow(CONNECT) });
  const [address, client] = [await addressFrom(broker), await approvedSession(broker)];
  // The session outlasts the approval that opened it.
  broker.advance(600);
  const { stopped } = await sleepOn(client);
  const request = (key) => message("", int32(CANCEL_REQUEST), int32(client.processID), int32(key));
  const { socket } = await broker.client.agents.startAgent({ name: "other" });
  await exchange(`postgres://localhost:1?host=${join(socket, "..")}`, request(client.secretKey));
  await exchange(address, request(client.secretKey ^ 1));
  expect(await sleepers()).toBe(1);
  await exchange(address, request(client.secretKey));
  expect((await stopped).code).toBe("57014");
  expect(await client.value("SELECT 1")).toBe(1);
});

const revokeLease = async ({ client }) =>
  client.broker.revokeLease({ id: (await client.broker.listLeases()).leases[0].id });

test.each([
  ["its grant was revoked", revokeLease],
  [
    "it was revoked",
    async ({ client, records }) => client.revokeAttempt((await records({ type: "attempt" }))[0].id),
  ],
  ["its lease has expired", (broker) => broker.advance(3601)],
  ["its grant was closed", ({ client }) => client.broker.reloadPolicy()],
  ["is stopping", (broker) => broker.stop()],
])("a session and its statement are cut, and told that %s", async (cause, end) => {
  const broker = await start({ policy: allow(CONNECT, LEASE) });
  const client = await approvedSession(broker);
  // The error must find the end of a message, however the ones before it were split.
  await client.query(
    "SELECT repeat('x', n % 50), repeat('y', (n = 9)::int * 99999) FROM generate_series(1, 30000) n",
  );
  const { stopped } = await sleepOn(client);
  await end(broker);
  expect(await stopped).toMatchObject({ code: "57P01", message: expect.stringContaining(cause) });
  await expect.poll(sleepers).toBe(0);
});

test("the session that begins a long-awaited lease ends with that lease", async () => {
  const broker = await start({ policy: allow(CONNECT, `${LEASE}, review_ttl = 86400`) });
  const client = await approvedSession(broker);
  broker.advance(3601);
  expect((await client.cut).message).toContain("its lease has expired");
});

test("a session is cut when its rule comes to need a review, or its reviewer is removed", async () => {
  const broker = await start();
  const address = await addressFrom(broker);
  const unseen = await open(address);
  await broker.setPolicy(allow(CONNECT));
  expect((await unseen.cut).message).toContain("need another review");

  const kept = await approvedSession(broker);
  const second = await broker.enrol("second");
  await broker.approve(reviewIn(await refusal(address)), second);
  const orphan = await open(address);
  broker.advance(600);
  await broker.setPolicy(allow(CONNECT));
  await broker.reviewed(() => broker.client.reviews.removeReviewer({ reviewer: "second" }));
  expect((await orphan.cut).message).toContain("need another review");
  expect(await kept.value("SELECT 1 FROM pg_sleep(0.6)")).toBe(1);
});

const STUBBORN =
  "DO $$ BEGIN LOOP BEGIN PERFORM pg_sleep(600); EXCEPTION WHEN query_canceled THEN END; END LOOP; END $$";

test("a statement that ignores being cancelled still ends with its lease", async () => {
  const broker = await start({ policy: allow(CONNECT, LEASE) });
  await sleepOn(await approvedSession(broker), STUBBORN);
  await revokeLease(broker);
  await expect.poll(sleepers).toBe(0);
});

test("a statement whose client has gone can still be stopped, and leaves no hold", async () => {
  const broker = await start({ policy: allow(CONNECT, LEASE) });
  const client = await approvedSession(broker);
  await sleepOn(client);
  client.connection.stream.destroy();
  expect(await (await open(await addressFrom(broker))).value("SELECT 1")).toBe(1);
  await revokeLease(broker);
  await expect.poll(sleepers).toBe(0);
  expect((await broker.verify()).root).toBeDefined();
});

test("a run's address works again after the broker has restarted", async () => {
  const broker = await start();
  const { socket } = await broker.client.agents.startAgent({ name: "coder" });
  await broker.restart();
  const client = await open(`postgresql://test@localhost:1/app_test?host=${join(socket, "..")}`);
  expect(await client.value("SELECT user")).toBe("app");
});

test("a reload cuts a session only if its declaration has changed", async () => {
  const broker = await start();
  const client = await open(await addressFrom(broker));
  await broker.client.broker.reloadPolicy();
  expect(await client.value("SELECT current_database()")).toBe("app_test");
  writeFileSync(broker.home.config, readFileSync(broker.home.config, "utf8").replace("app_test", "postgres"));
  await broker.client.broker.reloadPolicy();
  expect((await client.cut).message).toContain("declaration has changed");
  expect(await (await open(await addressFrom(broker))).value("SELECT current_database()")).toBe("postgres");
});

test("a query is answered while the broker's main thread is busy", async () => {
  const [connected, asked, answered] = ["connected", "asked", "answered"].map((name) =>
    join(openDirectory(), name),
  );
  const script = [
    `\\! touch ${connected}; until [ -e ${asked} ]; do sleep 0.02; done`,
    `\\copy (SELECT 6 * 7) TO '${answered}'`,
  ];
  const psql = run(postgresProgram("psql"), [
    await addressFrom(await start()),
    "-Xc",
    script[0],
    "-c",
    script[1],
  ]);
  await expect.poll(() => existsSync(connected)).toBe(true);
  // The broker shares this thread.
  execFileSync("sh", ["-c", `touch ${asked}; until grep -qs 42 ${answered}; do sleep 0.02; done`], {
    timeout: 30_000,
  });
  expect((await psql).code).toBe(0);
});

/** The threads that this process starts from now on. */
function newThreads() {
  const threads = [];
  const add = (thread) => threads.push(thread);
  process.on("worker", add);
  onTestFinished(() => void process.off("worker", add));
  return threads;
}

test("sessions are spread over threads that share no processor, and leave no descriptor behind", async () => {
  const broker = await start();
  const [address, threads] = [await addressFrom(broker), newThreads()];
  const sockets = () =>
    readdirSync("/proc/self/fd").filter((fd) => ifPossible(() => statSync(`/proc/self/fd/${fd}`).isSocket()))
      .length;
  const before = sockets();
  const clients = await Promise.all(Array.from({ length: 8 }, () => open(address)));
  expect(threads).toHaveLength(Math.min(availableParallelism(), 4));
  const maskOf = (task) =>
    BigInt(
      `0x${/Cpus_allowed:\s*(\S+)/.exec(readFileSync(`/proc/self/task/${task}/status`, "utf8"))[1].replaceAll(",", "")}`,
    );
  const shares = readdirSync("/proc/self/task")
    .map(maskOf)
    .filter((mask) => mask !== maskOf(process.pid));
  expect(shares.reduce((sum, mask) => sum + mask, 0n)).toBe(threads.length > 1 ? maskOf(process.pid) : 0n);

  await clients[0].end();
  clients[1].connection.stream.destroy();
  await broker.setPolicy(deny(CONNECT));
  await expect.poll(sockets).toBeLessThanOrEqual(before);
  await broker.stop();
  expect(threads.map(({ threadId }) => threadId)).toEqual(threads.map(() => -1));
});

test("if a relay's thread ends, so do its statements, and the next connection works", async () => {
  const address = await addressFrom(await start());
  const threads = newThreads();
  const { stopped } = await sleepOn(await open(address));
  await threads[0].terminate();
  expect((await stopped).message).toContain("terminated");
  await expect.poll(sleepers).toBe(0);
  expect(await (await open(address)).value("SELECT 1")).toBe(1);
});

async function startDynamic(name, ttl) {
  const { path, logins } = await vault.addRole(
    name,
    ttl,
    `IN ROLE app; ALTER ROLE "{{name}}" SET role = app`,
  );
  const broker = await start({
    at: `postgres://127.0.0.1:${postgres.port}/app_test`,
    keys: { username: `vault:${path}#username`, password: `vault:${path}#password` },
    policy: unreviewed(CONNECT, 'secret_names.patterns = ["**"]'),
    config: vault.config,
    secrets: { "vault-token": await vault.tokenFor([path]) },
  });
  return { broker, path, logins, address: await addressFrom(broker) };
}

test("a Vault login is renewed while its connection lasts, and revoked when that ends", async () => {
  const { broker, logins, address } = await startDynamic("pooled", "4s");
  const clients = await Promise.all([open(address), open(address), open(address)]);
  const users = await Promise.all(clients.map((client) => client.value("SELECT session_user")));
  expect((await logins()).sort()).toEqual(users.toSorted());
  const until = () => postgres.query(`SELECT rolvaliduntil FROM pg_roles WHERE rolname = '${users[0]}'`);
  const first = await until();
  await expect.poll(until).not.toEqual(first);

  await clients[0].query("CREATE TABLE lasting (n int)");
  await clients[0].end();
  clients[1].connection.stream.destroy();
  await expect.poll(logins).toEqual([users[2]]);
  await sleepOn(clients[2], STUBBORN);
  await broker.stop();
  expect(await logins()).toEqual([]);
  await expect.poll(sleepers).toBe(0);
});

test("revoking Vault's lease cuts its connection", async () => {
  const { path, address } = await startDynamic("revoked");
  const { stopped } = await sleepOn(await open(address));
  await vault.api("PUT", `sys/leases/revoke-prefix/${path}`);
  expect((await stopped).message).toContain(`The lease of vault:${path} has ended`);
  await expect.poll(sleepers).toBe(0);
});
