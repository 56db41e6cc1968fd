// What a reviewer should notice before deciding. Each thing is said once, however many actions it is true of.

import { TEMPLATES } from "../../gen/headlines.js";
import type { FirstUse } from "../../gen/plain.js";
import { count, literal, printable } from "../canonical/display.js";
import { groupBy } from "../canonical/group-by.js";
import { type Action, type Key, type Subject, sayAction, valuesIn } from "./headline.js";
import type { InspectedReview } from "./inspect.js";
import { checkCodeOf } from "./passkey.js";
import { fill, named, namedAll, type Sentence, say, type Values, valuesOf } from "./sentence.js";

export interface Unusual {
  readonly level: "danger" | "notice";
  readonly sentence: Sentence;
}

/** The line by which the text of a push says so, three lines below the name of the ref. */
export const FAST_FORWARD = "It is a fast-forward: the new commit descends from the old one.";

/** Beside those of each operation. The last three use fields that `findingsIn` adds to a target's. */
const WARNINGS = [
  "{confinement=UNCONFINED}It is UNCONFINED, and can reach all that the broker can: its keys, your files, the network.",
  "Its output is LOGGED in {log_file}, where the caller may read it. Masking stops an accident, and not a command that disguises a secret.",
  "It changes or sends away THE BROKER'S OWN CREDENTIAL {exported}.",
  "The push to {unproven} is NOT KNOWN to be a fast-forward, so it may drop commits.",
];
const AMOUNTS_TO_PUSH = "It amounts to a push to {ref} in {repo}, of the kind {change}.";

const danger = (sentence: Sentence): Unusual => ({ level: "danger", sentence });

/** A template that is true of an action, with the values that make it so. */
interface Finding {
  readonly template: string;
  readonly values: Values;
  readonly index: number;
}

function isFastForward(ref: string, commits = ""): boolean {
  const lines = commits.split("\n");
  const start = lines.indexOf(`Update ${literal(ref)}`);
  return start >= 0 && lines[start + 3] === `  ${FAST_FORWARD}`;
}

/** `target` stands for the action's own, which in a scope has many values. */
function findingsIn(
  action: Action,
  target: Values,
  index: number,
  shown: InspectedReview["shown"],
): Finding[] {
  const { operation, also = [], references = [], params = {} } = action;
  const exported = references.flatMap(({ ref, exports }) => (exports ? ref : []));
  const parts = [
    { operation, values: target },
    ...also.map((part) => ({ operation: part.operation ?? operation, values: valuesOf([part.target]) })),
  ];
  return parts.flatMap((part) => {
    if (part.operation !== operation) return { template: AMOUNTS_TO_PUSH, values: part.values, index };
    const updated = part.values.get("change")?.includes("update") ? (part.values.get("ref") ?? []) : [];
    const unproven = updated.filter((ref = "") => !isFastForward(ref, shown.get(params.commits as string)));
    const log_file = params.log_file === undefined ? [] : [String(params.log_file)];
    const more = Object.entries({ log_file, exported, unproven }).filter(([, all]) => all.length > 0);
    const values = new Map([...part.values, ...more]);
    return [...(TEMPLATES.get(operation)?.warnings ?? []), ...WARNINGS]
      .filter((template) => fill(template, values, { holdsIf: "some" }))
      .map((template) => ({ template, values, index }));
  });
}

function warnings(findings: readonly Finding[], isTask: boolean): Unusual[] {
  return groupBy(findings, ({ template }) => template).map((alike) => {
    const { template, values: first, index } = alike[0] as Finding;
    const fields = [...first.keys()];
    const values = new Map(
      fields.map((field) => [field, alike.flatMap((one) => one.values.get(field) ?? [])]),
    );
    const actions = new Set(alike.map((one) => one.index)).size;
    const which = actions > 1 ? count(actions, "action") : `Action [${index}]`;
    const sentence = say`${isTask ? `${which}: ` : ""}${fill(template, values, { holdsIf: "some" }) ?? []}`;
    const isMild = template === AMOUNTS_TO_PUSH && !values.get("change")?.includes("delete");
    return { level: isMild ? "notice" : "danger", sentence };
  });
}

function enrolling({ name, factor }: Key, fingerprint: string): Unusual[] {
  const code = `\`${checkCodeOf(fingerprint)}\``;
  const check = say`Approve only if the device of ${named(name)} shows the check code ${code}.`;
  return [
    ...(factor === "fido2" ? [danger(check)] : []),
    danger(say`Whoever holds this key can approve anything, as ${named(name)}.`),
  ];
}

function asRest({ rest_of, left_out = [] }: Subject & { kind: "task" }): Unusual[] {
  if (rest_of === undefined) return [];
  const unknown = left_out.filter(({ unknown_receipt }) => unknown_receipt).length;
  const ofThose = unknown > 0 ? `, of which ${unknown} ended UNKNOWN` : "";
  const without = left_out.length > 0 ? ` It leaves out ${count(left_out.length, "action")}${ofThose}.` : "";
  return [{ level: "notice", sentence: say`This is the rest of ${named(rest_of)}.${without}` }];
}

function inSubject({ subject: given, shown, proposal }: InspectedReview): Unusual[] {
  const subject = given as Subject;
  const inAction = (action: Action, index = 0): Finding[] =>
    action.observes ? [] : findingsIn(action, valuesOf([action.target ?? {}]), index, shown);
  switch (subject.kind) {
    case "action":
      return warnings(inAction(subject), false);
    case "task":
      return [...warnings(subject.actions.flatMap(inAction), true), ...asRest(subject)];
    case "scope": {
      const params = { log_file: subject.allow.log_file?.[0] };
      return warnings(findingsIn({ ...subject, params }, valuesIn(subject), 0, shown), false);
    }
    case "rule":
      return [
        danger(
          say`This approves a WHOLE RULE, not one request. While the lease lasts, this caller can do all that the rule admits, with no further review.`,
        ),
      ];
    case "prune":
      return [
        danger(
          say`This DESTROYS records of the log. Any admin can claim to have exported them. Approve only if you have verified an export that holds them.`,
        ),
      ];
    case "reviewer_change":
      return subject.add.flatMap((key) => enrolling(key, proposal.fingerprint));
    default:
      return [];
  }
}

/** These are neither read nor written to. */
const IN_USE = ["profile", "alias", "database", "role_arn"];

/** Where a field's name is not the word for it, or takes more than an s. */
const NOUNS: Readonly<Record<string, readonly [one: string, several: string]>> = {
  repo: ["repository", "repositories"],
  org: ["organisation", "organisations"],
  api: ["API", "APIs"],
  role_arn: ["role", "roles"],
  alias: ["tool", "tools"],
};

function firstUse(alike: readonly FirstUse[]): Unusual {
  const { use, field } = alike[0] as FirstUse;
  const all = namedAll(alike.map(({ value }) => value));
  if (use === "reviewer") return danger(say`${all} is a new person, who will count toward a quorum.`);
  const targets = alike.length > 1 ? `${alike.length} of these targets` : "this target";
  const [one, several] = NOUNS[field] ?? [field, `${field}s`];
  const what = field === "target" ? targets : say`the ${printable(alike.length > 1 ? several : one)} ${all}`;
  const how = IN_USE.includes(field) ? "use of" : { read: "read of", write: "write to" }[use];
  const sentence = how ? say`${how} ${what}` : say`use of ${all} as a ${printable(use)}`;
  return { level: "notice", sentence: say`First known ${sentence}.` };
}

/** The dangers come first. */
export function unusualIn(inspected: InspectedReview): Unusual[] {
  const { earlier, missing, first_uses } = inspected;
  const unknown = earlier.filter(({ outcome }) => outcome === "unknown");
  const [last] = unknown;
  const others = unknown.length > 1 ? ` So did ${count(unknown.length - 1, "other")}.` : "";
  const refs = missing.map(({ ref }) => ref);
  const all = [
    ...(last
      ? [
          danger(
            say`An earlier attempt to ${sayAction(last)} ended UNKNOWN, and may have taken effect.${others}`,
          ),
        ]
      : []),
    ...inSubject(inspected),
    ...(refs.length > 0
      ? [danger(say`Nothing is stored at ${namedAll(refs)}, so what needs it will fail.`)]
      : []),
    ...groupBy(first_uses, ({ use, field }) => `${use} ${field}`).map(firstUse),
  ];
  return ["danger", "notice"].flatMap((wanted) => all.filter(({ level }) => level === wanted));
}
