import { cpSync, rmSync } from "node:fs";
import { expect, inject as provided, test } from "vitest";
import { respond } from "../../examples/stand-in.js";
import { fetchReview, reviewLines } from "../../src/cli/reviewing.js";
import { moveHomeLedger } from "../../src/server/ledger-opening.js";
import { failure, PARAMS, SET, startBroker } from "../support/broker.js";
import { declareDatabase } from "../support/databases.js";
import { FAULTS, hold, inject } from "../support/faults.js";
import { newLedger } from "../support/ledgers.js";
import { scopeOf, taskOf, write } from "../support/plans.js";
import { allow, deny } from "../support/rules.js";

const refuse = (_request, response) => respond(response, { status: 403, body: {} });
const namesOf = (actions) => actions.map(({ target }) => target.secret_name).join("");
const refsOf = ({ missing }) => missing.map(({ ref }) => ref);

async function start(policy = allow("**")) {
  const broker = await startBroker({ policy });
  return {
    ...broker,
    rest: async (id, ...without) => (await broker.client.tasks.planRest({ id, without })).task,
    /** Runs a task until the write of `name` meets `fault`. */
    async stopAt(id, name, fault) {
      inject(broker.github, fault, ({ method, path }) => method === "PUT" && path.endsWith(`/${name}`));
      return failure(broker.reviewed(() => broker.runTask(id)));
    },
    sheet: async (id) =>
      reviewLines(await fetchReview(broker.client, id))
        .map((line) => line.text ?? line)
        .join("\n"),
  };
}

const letters = (text) => taskOf(...[...text].map((name) => write(name)));

test("an unknown write is left out and named, in the rest of a rest too, and nothing is sent twice", async () => {
  const broker = await start();
  const { rest, stopAt } = broker;
  const first = await broker.planTask(letters("ABCDE"));
  const lost = await stopAt(first, "B", FAULTS.reset);
  expect(lost.hint).toContain(`\`opaque task plan --rest-of ${first}\` plans the 3 not done`);
  const second = await rest(first);
  expect([namesOf(second.actions), second.rest_of]).toEqual(["CDE", first]);
  expect((await stopAt(second.id, "D", refuse)).hint).toContain("--without secret_name=D`");

  await broker.restart();
  const third = await rest(second.id, "secret_name=d");
  expect([namesOf(third.actions), namesOf(third.left_out)]).toEqual(["E", "BD"]);
  const review = await broker.pending(broker.runTask(third.id));
  expect(await broker.sheet(review)).toMatch(new RegExp(`${lost.context.receipt.id} ended UNKNOWN .*"B"`));
  expect(await broker.sheet(review)).toMatch(
    /the rest of .*It leaves out \d actions?, of which 1 ended UNKNOWN/s,
  );
  expect((await failure(rest(first))).message).toContain(`taken over by ${third.id}`);
  await broker.approve(review);
  await broker.runTask(third.id);
  for (const id of [first, second.id, third.id]) expect((await failure(rest(id))).code).toBe("conflict");
  expect(
    broker.github
      .writes()
      .map(({ path }) => path.at(-1))
      .join(""),
  ).toBe("ABCDE");
});

test("a task has one rest that can run, however often it is asked for", async () => {
  const broker = await start();
  const { rest } = broker;
  const id = await broker.planTask(letters("ABC"));
  await broker.stopAt(id, "A", refuse);
  const [one, same] = await Promise.all([rest(id), rest(id)]);
  expect(same.id).toBe(one.id);
  await broker.approve(await broker.pending(broker.runTask(one.id)));
  const other = await rest(id, "secret_name=A");
  expect((await failure(broker.runTask(one.id))).code).toBe("revoked");
  expect((await failure(rest(one.id))).code).toBe("conflict");

  broker.advance(601);
  const renewed = await rest(id, "secret_name=A");
  expect([renewed.state, renewed.id === other.id]).toEqual(["planned", false]);
  expect((await failure(rest(other.id))).code).toBe("conflict");
  expect((await failure(rest(id, "repo=no/such"))).message).toContain('"repo=no/such"');
});

test("a task has no rest while it is open, or while a revoked one's write is in flight", async () => {
  const broker = await start();
  const id = await broker.approvedTask(letters("AB"));
  expect((await failure(broker.rest(id))).message).toContain("has not run");
  const held = hold(broker.github);
  const run = failure(broker.runTask(id));
  const release = await held;
  await broker.client.tasks.revokeTask({ id });
  expect((await failure(broker.rest(id))).message).toContain("in flight");
  release();
  await run;
  expect(namesOf((await broker.rest(id)).actions)).toBe("B");
});

test("a restored broker plans no rest of a task that may have gone on after the backup", async () => {
  const broker = await start();
  const id = await broker.approvedTask(letters("AB"));
  const { directory } = await broker.client.audit.backup();
  await broker.runTask(id);
  await broker.stop();
  rmSync(broker.home.ledger, { force: true });
  cpSync(directory, broker.home.directory, { recursive: true });
  if (broker.ledger) {
    broker.env.OPAQUE_LEDGER_URL = (await newLedger(provided("postgres"))).url;
    await moveHomeLedger(broker.env);
  }
  await broker.restart({ confirmReviewers: ["first"] });
  expect((await failure(broker.rest(id))).message).toContain("restored from a backup");

  const later = await broker.planTask(letters("CD"));
  await broker.stopAt(later, "D", refuse);
  expect(namesOf((await broker.rest(later)).actions)).toBe("D");
});

test("a plan and a review name each missing value and credential, until it is stored", async () => {
  const broker = await start(allow("**", undefined, 'secret_names.patterns = ["keychain:**", "env:*"]'));
  const [late, unset, foreign] = ["keychain:opaque/late", "env:UNSET", "keychain:other/db"];
  const id = await broker.planTask(
    taskOf(
      write("A"),
      write("B", { value_ref: late }),
      write("C", { value_ref: late, github_token_ref: unset }),
    ),
  );
  const scope = await broker.planScope(scopeOf({}, { value_ref: [PARAMS.value_ref, late, foreign] }));
  expect([refsOf(await broker.task(id)), refsOf(await broker.scope(scope))]).toEqual([
    [late, unset],
    [late, foreign],
  ]);
  const asked = [
    () => broker.runTask(id),
    () => broker.activate(scope),
    () => broker.ask(SET, { ...PARAMS, value_ref: late }),
  ];
  const reviews = await Promise.all(asked.map((ask) => broker.pending(ask())));
  for (const review of reviews) expect(await broker.sheet(review)).toMatch(/MISSING.*secrets add late/s);
  await broker.store("late", "now it is here");
  for (const review of reviews) expect(await broker.sheet(review)).not.toContain("secrets add late");
  expect(broker.github.received).toEqual([]);
});

test("the review of a whole rule names the missing credentials of what it reaches, and no others", async () => {
  const url = "postgres://app@127.0.0.1:9/app";
  const broker = await startBroker({
    policy: allow("database.*", 'require = "first_use", covers = "rule"', 'target.fields.database = "test"'),
    config: `${declareDatabase(url)}${declareDatabase(url, { password: "env:UNSET", env: "OTHER" }, "other")}`,
  });
  const id = await broker.pending(broker.ask("database.connect", { database: "test" }));
  const { subject, missing } = await fetchReview(broker.client, id);
  expect([subject.kind, refsOf({ missing })]).toEqual(["rule", ["keychain:opaque/db"]]);
});

test("nothing tells whether a secret that policy denies is stored", async () => {
  const hiding = (repo) =>
    deny(
      "github.*",
      `secret_names.patterns = ["keychain:opaque/prod"]\ntarget.fields = { repo = "${repo}" }`,
    );
  const broker = await start(hiding("other/*") + allow("github.*"));
  const [prod, open] = ["keychain:opaque/prod", "keychain:opaque/open"];
  const task = await broker.planTask(taskOf(write("A", { value_ref: prod })));
  const scope = await broker.planScope(scopeOf({}, { value_ref: [open, prod, "env:UNSET"] }));
  const review = await broker.pending(broker.activate(scope));
  const told = async () =>
    [
      await broker.task(task),
      await broker.scope(scope),
      await broker.client.reviews.getReview({ id: review }),
    ].map(refsOf);
  expect(await told()).toEqual([[prod], [open, prod], [open, prod]]);
  await broker.setPolicy(hiding("myorg/*") + allow("github.*"));
  expect(await told()).toEqual([[], [open], [open]]);
});
