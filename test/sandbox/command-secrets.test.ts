import { execFileSync } from "node:child_process";
import { expect, test } from "vitest";
import { commandSecrets } from "../../src/sandbox/command-secrets.js";
import { Secret } from "../../src/secrets/secret.js";

test.each([
  ["postgres://app:fake%40word-1@db/app", "fake@word-1"],
  [String.raw`host=db password='fake it\'s word'`, "fake it's word"],
  [String.raw`{"username": "app", "password": "fake\u0026\"word"}`, 'fake&"word'],
  ["host=a password=fake-first\nhost=b password=fake-second", "fake-second"],
])("the password in %s is masked by itself", (value, password) => {
  const { all } = commandSecrets([new Secret(value, "a test")]);
  expect(String(all.whole(Buffer.from(`app: ${password}.`)))).toBe(`app: ${"*".repeat(password.length)}.`);
});

test.each([
  'exec 2>&1; set -x; : "$PW"',
  'printf %q "$PW"',
  "declare -p PW",
  `python3 -c 'import os, shlex; print(shlex.quote(os.environ["PW"]))'`,
])("a secret is masked as `%s` writes it", (script) => {
  const marks = Array.from({ length: 95 }, (_, n) => String.fromCharCode(32 + n)).filter((each) =>
    /\W/.test(each),
  );
  const PW = `fake${marks.join("x")}word`;
  const written = execFileSync("bash", ["--norc", "-c", script], { env: { PW, PATH: process.env.PATH } });
  expect(String(written)).toMatch(/fake.*word/);
  expect(String(commandSecrets([new Secret(PW, "a test")]).all.whole(written))).not.toMatch(/fake|word/);
});
