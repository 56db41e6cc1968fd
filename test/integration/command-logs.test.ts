import {
  chmodSync,
  existsSync,
  linkSync,
  mkdirSync,
  readFileSync,
  rmSync,
  statSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { expect, test } from "vitest";
import { fetchReview, reviewLines } from "../../src/cli/reviewing.js";
import { failure } from "../support/broker.js";
import { VALUE } from "../support/home.js";
import { allow } from "../support/rules.js";
import { actingAs, startAs } from "../support/users.js";

const [BROKER, CALLER] = [47_001, 47_002];
const STARS = "*".repeat(VALUE.length);
const SECRETS = {
  url: "postgres://app:p%40ssword-9f@db/app",
  pin: "s3cr",
  lines: "bob\nxyzzy",
  query: "jdbc:postgresql://db/app?password=in-a-query&ssl=true",
  settings: "host=db password='in the settings' user=app",
};

const profile = (log, more = "") =>
  `[profile]\nproject_dir = "~/app"\nwrite_paths = ["out"]\n${log && `log_file = "${log}"`}
  [secrets]\nTOKEN = "keychain:opaque/test-token"\n${more}`;

async function start(dev) {
  const broker = await startAs(BROKER, {
    policy: allow("sandbox.exec", ""),
    profiles: { dev },
    secrets: SECRETS,
  });
  const ask = (script) => broker.ask("sandbox.exec", { profile: "dev", command: ["sh", "-c", script] });
  return {
    ...broker,
    ask,
    exec: (script) => broker.reviewed(() => ask(script)),
    at: (name) => join(broker.project, name),
    read: (name) => readFileSync(join(broker.project, name), "utf8"),
  };
}

test("the log has the output with each secret masked, the review says so, and another user can read it", async () => {
  const more = 'URL = "keychain:opaque/url"\nPIN = "keychain:opaque/pin"\nLINES = "keychain:opaque/lines"';
  const broker = await start(profile("logs/test.log", more));
  const script = `printf 'split %.5s' "$TOKEN"; echo between >&2; sleep 0.2; echo "\${TOKEN#?????}"
    printf %s "$TOKEN" | base64 -w0; echo; echo "p@ssword-9f $PIN $LINES" >&2; printf 'the end'; exit 3`;
  const review = await broker.pending(broker.ask(script));
  expect(JSON.stringify(reviewLines(await fetchReview(broker.client, review)))).toMatch(
    /LOGGED.*logs\/test.log/,
  );
  await broker.approve(review);
  const answer = await broker.ask(script);
  expect(answer.result).toMatchObject({ exit_code: 3, truncated: false });
  expect(JSON.stringify(answer.result)).not.toMatch(/between|left_secret/);

  chmodSync(broker.project, 0o755);
  const { stdout } = await actingAs(CALLER, {}).run(["cat", broker.at("logs/test.log")]);
  for (const part of ["between\n", `${STARS}\n`, "*********** **** ***\n*****\n", "the "])
    expect(stdout).toContain(part);
  expect(stdout).toMatch(/end$/);
  for (const part of [VALUE.slice(0, 5), VALUE.slice(5), btoa(VALUE).slice(0, 8)])
    expect(stdout).not.toContain(part);
  expect((await broker.user.opaque("receipt list")).stdout).toContain("accepted (exit 3)");
  expect((await broker.user.opaque(`receipt show ${answer.receipt.id}`)).stdout).toContain("exit_code: 3");
});

test("the log of the broker's own user is private, and masks the password of a connection string", async () => {
  const more = 'A = "keychain:opaque/query"\nB = "keychain:opaque/settings"';
  const { user, client, approve, at, read } = await start(profile("out/test.log", more));
  const script = "echo in-a-query, in the settings; stat -c %a out/test.log; rm out/test.log";
  const ran = user.opaque(["exec", "--profile", "dev", "--", "sh", "-c", script]);
  await expect.poll(async () => (await client.reviews.listReviews()).reviews).toHaveLength(1);
  await approve((await client.reviews.listReviews()).reviews[0].id);
  expect((await ran).code).toBe(0);
  expect(read("out/test.log")).toBe("**********, ***************\n600\n");
  expect(statSync(at("out/test.log")).mode & 0o777).toBe(0o600);
});

test("the log is bounded, comes back if it is deleted, and has no half of a secret", async () => {
  const { exec, read } = await start(profile("out/deep/test.log", "[limits]\nmax_output_bytes = 100"));
  const { receipt } = await exec('printf "%095d%s" 0 "$TOKEN"; yes | head -c 1000000');
  expect([read("out/deep/test.log"), receipt.notes]).toEqual([
    `${"0".repeat(95)}*****`,
    [expect.stringContaining("was cut")],
  ]);
  await exec("echo before; rm -r out/deep; echo after");
  expect(read("out/deep/test.log")).toBe("before\nafter\n");
  await exec('printf "last\\n%.12s" "$TOKEN"; kill -9 $$');
  expect(read("out/deep/test.log")).toBe("last\n");
});

test("the log is never written through a link, nor among the broker's files", async () => {
  const broker = await start(profile("logs/test.log"));
  const { exec, ask, at, read, HOME, own } = broker;
  const [other, elsewhere] = [join(HOME, "other"), join(HOME, "elsewhere")];
  writeFileSync(other, "untouched");
  for (const directory of [at("logs"), elsewhere]) mkdirSync(directory);
  for (const link of [symlinkSync, linkSync]) {
    rmSync(at("logs/test.log"), { force: true });
    link(other, at("logs/test.log"));
    await own();
    await exec("echo new");
    expect([read("logs/test.log"), readFileSync(other, "utf8")]).toEqual(["new\n", "untouched"]);
  }
  rmSync(at("logs/test.log"));
  mkdirSync(at("logs/test.log"));
  expect((await failure(ask("true"))).message).toContain("which is a directory");
  rmSync(at("logs/test.log"), { recursive: true });
  chmodSync(at("logs"), 0o500);
  const refused = await failure(exec("echo >out/ran"));
  expect([refused.message, refused.context.receipt.outcome]).toEqual([
    expect.stringContaining("cannot be written"),
    "not_sent",
  ]);
  rmSync(at("logs"), { recursive: true });
  symlinkSync(elsewhere, at("logs"));
  expect((await failure(ask("true"))).message).toContain("a link leads out");

  broker.writeProfile("dev", profile("out/deep/test.log"));
  const { receipt } = await exec(`rm -r out/deep; ln -s ${elsewhere} out/deep`);
  expect([receipt.notes.join(), existsSync(join(elsewhere, "test.log"))]).toEqual([
    expect.stringContaining("a link"),
    false,
  ]);
  broker.writeProfile("dev", profile("~/.opaque/policy.toml"));
  expect((await failure(ask("true"))).message).toContain("would expose");
});

test("a receipt warns of a secret left in a file, a name or a link, and only the log names it", async () => {
  const { exec, read, user, records, writeProfile, at } = await start(profile("test.log"));
  const { result, receipt } = await exec(`cd out; mkdir a; mkfifo pipe; echo fine >clean
    (head -c 65530 /dev/zero; echo "$TOKEN") >"a/$(printf 'caf\\351')"; touch -d 2001-01-01 a/*
    touch "named-$TOKEN"; ln -s "$TOKEN" link; echo "$TOKEN" | base64 -w0 >encoded`);
  expect([result.left_secret, receipt.notes]).toEqual([
    true,
    [expect.stringContaining(`a file in ${at("out")} holds`)],
  ]);
  const named = [...read("test.log").matchAll(/a secret is in .*\/out\/(.*)/g)].map(([, name]) => name);
  expect(named.sort()).toEqual(["a/caf\ufffd", "encoded", "link", `named-${STARS}`]);
  expect((await user.opaque("receipt list")).stdout).toContain("(exit 0, LEFT A SECRET IN A FILE)");
  expect(JSON.stringify(await records())).not.toContain(VALUE);

  writeProfile("dev", profile(""));
  for (const hidden of ["echo >out/shut; chmod 0 out/shut", "truncate -s 1T out/vast"]) {
    const unsearched = await exec(`rm -rf out/*; ${hidden}`);
    expect(unsearched.receipt.notes).toEqual([expect.stringContaining("Not all of")]);
  }
  expect((await exec("rm out/*; echo fine >out/clean")).receipt.notes).toEqual([]);
});

test("a secret that an earlier command left is still warned of", async () => {
  const { exec, read } = await start(profile("test.log"));
  await exec('echo "$TOKEN" >out/debug.log');
  // Past the slack for a file system's clock.
  await setTimeout(2100);
  expect((await exec("echo later")).result.left_secret).toBe(true);
  expect(read("test.log")).toMatch(/^later\n\nopaque: a secret is in .*out\/debug.log\n$/);
  expect((await exec("rm out/debug.log")).receipt.notes).toEqual([]);
});

test("a log that the command writes to or moves is put back, masked", async () => {
  const { exec, read } = await start(profile("out/test.log"));
  const { receipt } = await exec('echo "got $TOKEN" >out/test.log');
  expect([read("out/test.log"), receipt.notes]).toEqual([`got ${STARS}\n`, []]);
  await exec("echo one; mv out/test.log out/old.log; echo two");
  expect(read("out/test.log")).toBe("one\ntwo\n");
  await exec('printf "last\\n%.12s" "$TOKEN" >out/test.log; kill -9 $$');
  expect(read("out/test.log")).toBe("last\n");
});

test("`profile check` does not say that a profile works if no command could run under it", async () => {
  const { user, writeProfile, at } = await start(profile("", 'OTHER = "keychain:opaque/never"'));
  expect((await user.opaque("profile check")).stdout).toMatch(
    /once it has its secrets.*\n.*secrets add never/,
  );
  expect((await user.opaque("profile check dev -- false")).stdout).toContain("It can reach no host.");
  writeFileSync(at("file"), "");
  for (const [text, cause] of [
    [profile("file/test.log"), "which is a file"],
    [profile("").replace('"out"', '"file/out"'), "which is a file"],
    [profile("out"), "which is a directory"],
  ]) {
    writeProfile("dev", text);
    expect((await user.opaque("profile check")).stderr).toContain(cause);
  }
});
