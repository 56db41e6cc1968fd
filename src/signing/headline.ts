// Says who wants what, in one sentence, from the fields that are signed or recorded.

import { TEMPLATES } from "../../gen/headlines.js";
import type { Caller } from "../../gen/plain.js";
import { count, printable } from "../canonical/display.js";
import { fill, listed, named, namedAll, type Sentence, say, type Values, valuesOf } from "./sentence.js";

export type Target = Readonly<Record<string, string>>;

/** As much of an action as a sentence can use. A receipt will do. */
export interface Action {
  readonly operation: string;
  readonly target?: Target;
  readonly also?: readonly { readonly operation?: string; readonly target: Target }[];
  readonly references?: readonly { readonly ref: string; readonly role: string; readonly exports?: true }[];
  readonly params?: Readonly<Record<string, unknown>>;
  readonly observes?: unknown;
  readonly prelude?: true;
}

export interface Scope extends Action {
  readonly max_attempts: number;
  readonly allow: Readonly<Record<string, readonly unknown[]>>;
  readonly varying: readonly string[];
}

export interface Key {
  readonly name: string;
  readonly factor: string;
}

/** What can be under review, as far as sentences look into it. */
export type Subject =
  | ({ readonly kind: "action" } & Action)
  | ({ readonly kind: "scope" } & Scope)
  | {
      readonly kind: "task";
      readonly title: string;
      readonly actions: readonly Action[];
      readonly rest_of?: string;
      readonly left_out?: readonly { readonly unknown_receipt?: string }[];
    }
  | { readonly kind: "rule"; readonly rule: { readonly name?: string; readonly operation_pattern?: string } }
  | { readonly kind: "reviewer_change"; readonly add: readonly Key[]; readonly remove: readonly Key[] }
  | { readonly kind: "prune"; readonly from: number; readonly before: number };

interface Detail {
  /** Without it, a sentence holds nothing of what the caller asked for but its kind. */
  readonly withTarget?: boolean;
}

const NONE: Values = new Map();
const TOOL = "call [the tool {alias}|a third party's tool]";

/** Completes "… wants to". An operation that this version has never heard of goes by its name. */
export function sayOperation(operation: string, values: Values, conjunction = "and"): Sentence {
  const template = operation.startsWith("tool.") ? TOOL : TEMPLATES.get(operation)?.headline;
  return (
    (template && fill(template, values, { holdsIf: "every", conjunction })) || say`use ${named(operation)}`
  );
}

/** The targets at which an action runs its own operation. */
export const targetsOf = ({ target = {}, also = [] }: Action): Target[] => [
  target,
  ...also.flatMap((part) => (part.operation === undefined ? [part.target] : [])),
];

export function sayAction(action: Action): Sentence {
  const deed = sayOperation(action.operation, valuesOf(targetsOf(action)));
  if (action.observes) return say`check an earlier attempt to ${deed}`;
  return action.prelude ? say`get ready to ${deed}` : deed;
}

export const textOf = (value: unknown): string => (typeof value === "string" ? value : JSON.stringify(value));

/** Each value that a target field can have in a scope's runs. */
export function valuesIn({ target = {}, allow, varying }: Scope): Values {
  const lists = Object.entries(allow).filter(([field]) => varying.includes(field));
  return new Map([
    ...valuesOf([target]),
    ...lists.map(([field, list]) => [field, list.map(textOf)] as const),
  ]);
}

function sayTask(actions: readonly Action[], withTarget: boolean): Sentence {
  const task = `run a task of ${count(actions.length, "action")}`;
  const operations = [...new Set(actions.map(({ operation }) => operation))];
  const [first] = operations;
  if (first === undefined || operations.length > 2) return [task];
  const deeds = operations.map((operation) => {
    const targets = actions.filter((action) => action.operation === operation).flatMap(targetsOf);
    return sayOperation(operation, withTarget ? valuesOf(targets) : NONE);
  });
  return say`${task}: ${listed(deeds, "and also")}`;
}

function sayChange(verb: string, keys: readonly Key[], withTarget: boolean): Sentence[] {
  if (keys.length === 0) return [];
  const what =
    keys.length > 1 ? count(keys.length, "key") : keys[0]?.factor === "fido2" ? "a passkey" : "a key";
  const names = keys.map(({ name }) => name);
  return [say`${verb} ${what} of ${withTarget ? say`the reviewer ${namedAll(names)}` : "a reviewer"}`];
}

export function saySubject(given: { readonly kind: string }, { withTarget = true }: Detail = {}): Sentence {
  const subject = given as Subject;
  switch (subject.kind) {
    case "action":
      return sayAction(withTarget ? subject : { ...subject, target: {}, also: [] });
    case "task":
      return sayTask(subject.actions, withTarget);
    case "scope": {
      const deed = sayOperation(subject.operation, withTarget ? valuesIn(subject) : NONE, "or");
      return say`${deed}, up to ${count(subject.max_attempts, "time")}`;
    }
    case "rule": {
      const { name = "", operation_pattern = "" } = subject.rule;
      const rule = say`the rule ${named(name)} admits of ${named(operation_pattern)}`;
      return say`do all that ${withTarget ? rule : "a rule admits"}`;
    }
    case "reviewer_change":
      return listed([
        ...sayChange("enrol", subject.add, withTarget),
        ...sayChange("remove", subject.remove, withTarget),
      ]);
    case "prune":
      return say`drop records ${String(subject.from)} to ${String(subject.before - 1)} from the log`;
    default:
      return say`have a ${named(given.kind)} approved`;
  }
}

/** An account's name and a run's are single words already, and stand where no wording does. */
const nameIn = (name: string): Sentence => (/^\w[\w.-]*$/.test(name) ? [{ value: name }] : named(name));

/** Whoever a caller is outside any run. */
function starterOf({ user, uid, issuer, subject = "" }: Caller): Sentence {
  if (issuer === "console") return say`reviewer ${nameIn(subject)}`;
  if (issuer === "invitation") return say`the device that opened the invitation for ${nameIn(subject)}`;
  if (issuer !== undefined) return say`${named(subject)} of ${named(issuer)}`;
  return user ? say`user ${nameIn(user)}` : [`uid ${uid}`];
}

/** Only a local run goes by a bare name, so whatever it is called, it cannot pass for a person or for another's run. */
export function nameOf(caller: Caller): Sentence {
  const { agent, issuer } = caller;
  if (agent === undefined) return starterOf(caller);
  return issuer === undefined ? nameIn(agent) : say`${nameIn(agent)}, a run by ${starterOf(caller)},`;
}

const claimsOf = ({ claims = {} }: Caller): Sentence =>
  Object.entries(claims)
    .filter(([, value]) => value !== null)
    .flatMap(
      ([name, value], n) =>
        say`${n === 0 ? ", with" : " and"} ${named(name)} = ${named(typeof value === "string" ? value : JSON.stringify(value))}`,
    );

/** All that is known of a caller. `directory` is where its run was started. */
export function introduce(caller: Caller, directory?: string): Sentence {
  const { agent, agent_run = "", issuer, user, uid } = caller;
  if (issuer === "console") return say`${starterOf(caller)}, at the console`;
  if (agent === undefined) return say`${starterOf(caller)}${user ? ` (uid ${uid})` : ""}${claimsOf(caller)}`;
  const place = directory === undefined ? [] : say` in ${named(directory)}`;
  return say`the agent ${nameIn(agent)} (${printable(agent_run)}), started by ${starterOf(caller)}${place}${claimsOf(caller)}`;
}

export const headlineOf = (caller: Caller, subject: { readonly kind: string }, detail?: Detail): Sentence =>
  say`${nameOf(caller)} wants to ${saySubject(subject, detail)}`;
