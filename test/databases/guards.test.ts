// What is refused before a real server is needed: declarations, start-up messages, and servers that are not what they claim.
import { readFileSync, writeFileSync } from "node:fs";
import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/config.js";
import { findHome } from "../../src/host/home.js";
import { int32, message, strings, TLS_REQUEST, takeMessage } from "../../src/providers/database/wire.js";
import { failure, PARAMS, SET, startBroker } from "../support/broker.js";
import {
  addressFrom,
  declareDatabase,
  exchange,
  PASSWORD,
  refusal,
  startImpostor,
  startup,
} from "../support/databases.js";
import { cliFor } from "../support/processes.js";
import { unreviewed } from "../support/rules.js";
import { freePort } from "../support/tools.js";

const start = (url, keys, policy = unreviewed("**")) =>
  startBroker({ policy, config: declareDatabase(url, keys), secrets: { db: PASSWORD } });
const load = (text) => parseConfig(text, findHome({ OPAQUE_HOME: "/nowhere" }), {}).databases.get("test");

test.each([
  ["mysql://app@db.test/app", {}, "is not a PostgreSQL URL"],
  [`postgres://app:${PASSWORD}@db.test/app`, {}, "holds a password"],
  [`postgres://app@db.test/app?password=${PASSWORD}`, {}, "holds a password"],
  ["postgres://app@db.test", {}, "one host and one database"],
  ["postgres://app@a.test,b.test/app", {}, "one host and one database"],
  ["postgres://app@db.test/app%00replication", {}, "one host and one database"],
  ["postgres://db.test/app", {}, "names no user"],
  ["postgres://app@db.test/app", { username: "env:USER" }, "and so does `username`"],
  ["postgres://app@db.test/app?sslmode=disable", {}, "turns TLS off"],
  ["postgres://app@db.test/app?host=other.test", {}, "has a query"],
  ["postgres://app@db.test/app", { password: PASSWORD }, "is not a secret reference"],
])("the declaration %s %j does not load", (url, keys, cause) => {
  expect(() => load(declareDatabase(url, keys))).toThrow(cause);
  expect(() => load(declareDatabase(url, keys))).not.toThrow(PASSWORD);
});

test("only loopback goes without TLS, and two databases cannot share a variable", () => {
  const hosts = [
    "db.test/a",
    "db.test/a?sslmode=prefer",
    "localhost/a?sslmode=require",
    "[::1]/a",
    "localhost/a",
  ];
  const hasTls = hosts.map((host) => load(declareDatabase(`postgres://app@${host}`)).hasTls);
  expect(hasTls).toEqual([true, true, true, false, false]);
  const url = "postgres://app@db.test/a";
  expect(() => load(declareDatabase(url) + declareDatabase(url, {}, "other"))).toThrow(
    "both set DATABASE_URL",
  );
});

test("a start-up message for another user, database or kind of session reaches no server", async () => {
  let reached = 0;
  const broker = await start(await startImpostor((socket) => socket.destroy(void reached++)));
  const url = await addressFrom(broker);
  const own = ["user", "test", "database", "app_test"];
  for (const [pairs, cause] of [
    [["user", "postgres", "database", "app_test"], "is not one declared database"],
    [["user", "test", "database", "postgres"], "is not one declared database"],
    [[...own, "user", "postgres"], "is not one declared database"],
    [[...own, "replication", "database"], "cannot ask for replication"],
    [[...own, "Replication", "true"], "cannot ask for replication"],
    [[...own, "ROLE", "postgres"], "cannot ask for role"],
    [[...own, "options", "-c role=postgres"], "cannot ask for role"],
    [
      [...own, "options", "-cwork_mem=1MB --session-authoriz\\ation=postgres"],
      "ask for session_authorization",
    ],
    [[...own, "options", "--replication=1"], "cannot ask for replication"],
    [[...own, "options", "--user=postgres"], "cannot ask for user"],
    [[...own, "options", "--options=--role=postgres"], "cannot ask for options"],
    [[...own, "options", "-P postgres"], "more than settings"],
    [[...own, "", "x"], "cannot name a setting"],
    [[...own, "odd"], "no start-up message"],
  ])
    expect(await exchange(url, startup(pairs))).toContain(cause);
  expect(await exchange(url, startup(own, 2 << 16))).toContain("no start-up message");
  expect(await exchange(url, Buffer.concat([message("", int32(TLS_REQUEST)), message("")]))).toMatch(/^NE/);
  expect(await exchange(url, "GET / HTTP/1.1\r\n\r\n")).toBe("");
  expect(reached).toBe(0);
});

const asks = (code, ...parts) => message("R", int32(code), ...parts);

test.each([
  ["in clear text", asks(3)],
  ["an MD5 hash", asks(5, int32(1))],
  ["no password", asks(0)],
  ["another kind of login", asks(10, strings(["OAUTHBEARER", ""]))],
])("a server that asks for %s is sent nothing", async (cause, request) => {
  let heard: Promise<Buffer[]>;
  const broker = await start(
    await startImpostor(async (socket) => {
      socket.write(request);
      heard = socket.toArray();
    }),
  );
  expect((await refusal(await addressFrom(broker))).message).toContain(cause);
  expect(await heard).toEqual([]);
});

test.each([
  ["a wrong proof", asks(12, Buffer.from("v=AAAA"))],
  ["no proof", Buffer.alloc(0)],
])("a server that gives %s is left", async (_what, proof) => {
  const url = await startImpostor(async (socket) => {
    socket.write(asks(10, strings(["SCRAM-SHA-256", ""])));
    const [nonce] = /r=.*/.exec((await takeMessage(socket)).body.toString());
    socket.write(asks(11, Buffer.from(`${nonce}more,s=c2FsdA==,i=1`)));
    await takeMessage(socket);
    socket.end(Buffer.concat([proof, asks(0), message("Z", Buffer.from("I"))]));
  });
  expect((await refusal(await addressFrom(await start(url)))).message).toContain("did not prove");
});

test("a login that is revoked half way goes no further", async () => {
  let heard: Promise<Buffer[]>;
  const broker = await start(
    await startImpostor((socket) => {
      heard = socket.toArray();
    }),
  );
  const refused = refusal(await addressFrom(broker));
  await expect.poll(() => heard !== undefined).toBe(true);
  const { id } = (await broker.records({ type: "attempt" }))[0];
  await broker.client.revokeAttempt(id);
  expect(await refused).toMatchObject({ code: "57P01", message: expect.stringContaining("it was revoked") });
  expect(await heard).toEqual([]);
});

test("a server that is down, silent or without TLS is named as that", async () => {
  const said = async (url, keys) => (await refusal(await addressFrom(await start(url, keys)))).message;
  expect(await said(`postgres://app@127.0.0.1:${await freePort()}/a`)).toMatch(
    /not be reached \(ECONNREFUSED/,
  );
  expect(await said(await startImpostor(() => {}), { timeout_secs: 0.2 })).toContain(
    "did not answer in time",
  );
  expect(await said(`${await startImpostor((socket) => socket.end("N"))}?sslmode=require`)).toContain(
    "offers no TLS",
  );
});

test("a database's password is the broker's own, and cannot be published", async () => {
  const broker = await start("postgres://app@db.test/app");
  const error = await failure(broker.ask(SET, { ...PARAMS, value_ref: "keychain:opaque/db" }));
  expect(error.code).toBe("policy_denied");
  expect(broker.github.writes()).toEqual([]);
});

test("`database add` declares one, and a reload, the catalog, explain and doctor take it up", async () => {
  const { home, client } = await startBroker();
  const opaque = cliFor({ OPAQUE_HOME: home.directory });
  const entry = async () =>
    (await client.broker.getCatalog()).operations.find(({ name }) => name === "database.connect");
  expect(await entry()).toMatchObject({ enabled: false, target_fields: ["database"] });

  const added = await opaque("database add test --url postgres://app@db.test/app", { input: PASSWORD });
  expect(added.code, added.stderr).toBe(0);
  expect(readFileSync(home.config, "utf8")).toContain('password = "keychain:opaque/test"');
  expect((await opaque("doctor")).stdout).toMatch(/No rule allows.*other databases than config.toml/s);

  writeFileSync(home.policy, added.stdout);
  await client.broker.reloadPolicy();
  expect(await entry()).toMatchObject({ enabled: true, permitted: true });
  expect((await opaque("--json database list")).json.databases).toEqual([
    { name: "test", url: "postgres://app@db.test:5432/app", env: "DATABASE_URL" },
  ]);
  const explained = await opaque('policy explain database.connect --params {"database":"test"}');
  expect(explained.stdout, explained.stderr).toContain("database-test");
});
