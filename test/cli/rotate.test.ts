import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { respond } from "../../examples/stand-in.js";
import { startBroker } from "../support/broker.js";
import { inject } from "../support/faults.js";
import { scratchDirectory, VALUE } from "../support/home.js";
import { background, bin, cliFor } from "../support/processes.js";
import { allow, deny } from "../support/rules.js";

const ROTATE = "github set-secret --secret-name DEPLOY_KEY --value-ref keychain:opaque/deploy";
const forbid = (_request, response) => respond(response, { status: 403, body: { message: "Forbidden" } });

async function start(secrets = { deploy: VALUE }) {
  const policy = deny("github.*", 'target.fields = { repo = "myorg/prod" }') + allow("**");
  const broker = await startBroker({ policy, secrets });
  const cwd = scratchDirectory();
  const env = { OPAQUE_HOME: broker.home.directory };
  /** Approves the review that a program waits for, and gives how it ends. */
  async function approved(program) {
    await program.sees("in another terminal");
    await broker.approve(/for review (\S+)\./.exec(program.output())[1]);
    return { code: await program.exited, said: program.output() };
  }
  return {
    ...broker,
    opaque: (args, more) => cliFor(env)(args, { cwd, ...more }),
    save: (name, text) => writeFileSync(join(cwd, name), text),
    reviewed: (args) =>
      approved(background(process.execPath, [bin("opaque"), ...args.split(" ")], { env, cwd })),
    written: () => broker.github.writes().map(({ path }) => path.split("/")[3]),
  };
}

test("50 repositories with one refusal take three commands and two reviews, and none is written twice", async () => {
  const { opaque, reviewed, save, github, written, records } = await start();
  const names = Array.from({ length: 50 }, (_, n) => `r${n + 1}`);
  const lines = ["# all of ours", "", ...names.map((name) => `myorg/${name}`), " MyOrg/R1  # again", ""];
  save("repos.txt", `\ufeff${lines.join("\r\n")}`);
  inject(github, forbid, ({ method, path }) => method === "PUT" && path.includes("/r5/"));

  const first = await reviewed(`${ROTATE} --each repo=repos.txt`);
  expect(first.code).toBe(1);
  const [, next] = /`opaque (task plan --rest-of \S+ --without repo=myorg\/r5)`/.exec(first.said);
  const second = await opaque(next);
  expect(second.stdout).toMatch(/^left out: github.set_actions_secret .*repo="myorg\/r5"/m);
  const third = await reviewed(/^Next: opaque (.*)/m.exec(second.stderr)[1]);
  expect([third.code, third.said]).toEqual([0, expect.stringContaining("(45 of 45)")]);

  expect(written()).toEqual(names);
  expect([...github.secrets.values()].map(({ value }) => String(value))).toEqual(Array(49).fill(VALUE));
  expect((await records()).filter(({ type }) => type === "review_opened")).toHaveLength(2);
  expect(await opaque(next)).toMatchObject({
    code: 1,
    stderr: expect.stringContaining("which is completed"),
  });
  expect((await opaque("audit verify")).code).toBe(0);
});

test("repeated flags mean every combination, and a task of reads shows each result", async () => {
  const { opaque, reviewed } = await start();
  await reviewed(`${ROTATE} --repo o/a --repo o/b --environment x --environment y`);
  const { task } = (await opaque(`${ROTATE} --each repo=- --repo o/b --plan-only --json`, { input: "o/a\n" }))
    .json;
  expect(task.actions.map(({ target }) => target.repo)).toEqual(["o/a", "o/b"]);
  expect(task.title).toBe("github set-secret --secret-name DEPLOY_KEY --repo …");
  const { said } = await reviewed(
    "github list-secrets --repo o/a --repo o/b --environment x --environment y",
  );
  expect(said.match(/^ +DEPLOY_KEY /gm)).toHaveLength(4);
});

test("publish-env takes several repositories, and says what is missing before its review", async () => {
  const { opaque, save } = await start({ A: "one" });
  save("env", "A=\nB=\n");
  const { code, json, stderr } = await opaque(
    "github publish-env --repo o/a --repo o/b --env-file env --value-ref-template keychain:opaque/{name} --wait 0 --json",
  );
  const planned = json.error.task.actions.map(({ target }) => `${target.repo} ${target.secret_name}`);
  expect([code, planned]).toEqual([4, ["o/a A", "o/a B", "o/b A", "o/b B"]]);
  expect(stderr.match(/^missing: .*/gm)).toEqual([
    'missing: "keychain:opaque/B" has not been stored with `opaque secrets add B`.',
  ]);
});

test("targets that cannot make one task are refused with the cause, and nothing is planned", async () => {
  const { opaque, save, client } = await start();
  save("empty", "# none\r\n\r\n");
  save("bad", "o/a\n\nhunter2 o/b\n");
  save("utf16", Buffer.from("\ufeffo/a", "utf16le"));
  save("many", Array.from({ length: 60 }, (_, n) => `o/r${n}`).join("\n"));
  const cases = [
    [`${ROTATE} --each repo=empty`, "empty lists no target"],
    [`${ROTATE} --each repo=bad`, /bad, line 3, is not valid(?!.*hunter2).*OWNER\/NAME/s],
    [`${ROTATE} --each repo=utf16`, "Save it as UTF-8"],
    [`${ROTATE} --each many`, "as in --each repo=list.txt"],
    [`${ROTATE} --each repos=many`, "Did you mean repo?"],
    [
      `${ROTATE} --each repo=many --environment x --environment y`,
      /120 actions.*at most 50 values of --repo/s,
    ],
    [`${ROTATE} --repo o/a --environment x --repo o/b --environment y`, "reads as pairs"],
    [`${ROTATE} --repo o/a --repo o/b --request-id once`, "--plan-only"],
    [`${ROTATE} --repo o/a --repo myorg/prod`, /denies.*myorg\/prod/],
    ["aws put-secret-value --secret-id a --secret-id b", "give --value-ref"],
    [
      "aws create-secret --name a --value-ref env:A --description x --description y",
      "--description is given twice",
    ],
  ];
  for (const [command, cause] of cases) expect((await opaque(command)).stderr).toMatch(cause);
  expect((await client.tasks.listTasks()).tasks).toEqual([]);
});
