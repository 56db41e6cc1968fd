// A target flag that is given more than once, or a file of its values, makes one action for each value.
import { type DescField, ScalarType } from "@bufbuild/protobuf";
import { type Command, Option } from "commander";
import { TaskManifestSchema } from "../../gen/opaque/v1/task_pb.js";
import type { Action } from "../../gen/plain.js";
import { canonicalField } from "../action/validate.js";
import { count } from "../canonical/display.js";
import { type OperationSpec, rulesOf } from "../contract/descriptors.js";
import { invalid, isOpaqueError, OpaqueError } from "../contract/error.js";
import { quote, suggest } from "../contract/suggest.js";
import { remedyIfPasted } from "../host/text-file.js";
import { keyValue, repeatable } from "./flags.js";
import { readText } from "./input.js";
import type { Session } from "./session.js";

export interface TargetFlags {
  each?: Record<string, string>;
  planOnly?: boolean;
}

export const flagOf = (field: DescField): string => `--${field.name.replaceAll("_", "-")}`;

export const givenTwice = (flag: string): OpaqueError => invalid(`${flag} is given twice.`, "Give it once.");

/** It is a name, and not a choice, a value or a reference. Whether it names a target, the broker knows. */
export function mayRepeat({ safety }: OperationSpec, field: DescField): boolean {
  const { allowed, reference, sensitive } = rulesOf(field);
  const isText = field.fieldKind === "scalar" && field.scalar === ScalarType.STRING;
  return safety === "safe" && isText && allowed.length === 0 && !reference && !sensitive;
}

/** The lines of a file of values, each with its place. A `#` at the start of a word begins a comment. */
async function valuesIn(file: string): Promise<[value: string, place: string][]> {
  const name = file === "-" ? "stdin" : file;
  const lines = (await readText(file, "--each")).split(/\r\n?|\n/);
  const values = lines.flatMap((line, index): [string, string][] => {
    const value = line.replace(/(^|\s)#.*/s, "").trim();
    return value ? [[value, `${name}, line ${index + 1},`]] : [];
  });
  if (values.length === 0) throw invalid(`${name} lists no target.`, "Write one on each line.");
  return values;
}

/** Each value once, however it is spelt, in the order given. */
function distinct(field: DescField, values: readonly (readonly [string, string])[]): string[] {
  const canonical = values.map(([value, place]) => {
    try {
      return canonicalField(field, value, place) as string;
    } catch (error) {
      const remedy = remedyIfPasted(value);
      throw remedy && isOpaqueError(error) ? invalid(error.message, remedy) : error;
    }
  });
  return [...new Set(canonical)];
}

/** The values that the flags give for the fields of a target. */
export interface Targets {
  /** Makes an option for a field repeatable. */
  option(field: DescField, option: Option): Option;
  /** Adds --each and --plan-only. */
  addTo(command: Command): Command;
  areForTask(flags: TargetFlags): boolean;
  /** An action for every combination of the values, with each of `params`. */
  actions(flags: TargetFlags, params: readonly object[]): Promise<{ actions: Action[]; summary: string }>;
}

/** For a title, which is short and also serves the task's rest: `--secret-name DEPLOY_KEY --repo …`. */
function summaryOf(values: readonly [DescField, string[]][]): string {
  const isOneWord = (text: string): boolean => /^[!-~]{1,40}$/.test(text);
  return values
    .toSorted(([, one], [, other]) => one.length - other.length)
    .map(([field, list]) => `${flagOf(field)} ${isOneWord(list.join(" ")) ? list[0] : "…"}`)
    .join(" ");
}

export function createTargets(session: Session, spec: OperationSpec): Targets {
  const fields: DescField[] = [];
  const given = new Map<DescField, string[]>();
  const order: DescField[] = [];
  const isSeveral = (field: DescField): boolean => (given.get(field)?.length ?? 0) > 1;

  function refusePairs(): void {
    const repeated = order.filter(isSeveral).filter((field, index, all) => field !== all[index - 1]);
    const flags = [...new Set(repeated)].map(flagOf);
    if (repeated.length === flags.length) return;
    throw invalid(
      `${flags.join(" and ")} take turns, which reads as pairs, and would mean every combination.`,
      "For every combination, give all the values of one flag and then those of the next. For pairs, write a manifest for `opaque task plan`.",
    );
  }

  async function read({ each = {} }: TargetFlags): Promise<Map<DescField, string[]>> {
    const all = new Map<DescField, [string, string][]>();
    for (const [name, file] of Object.entries(each)) {
      const field = fields.find((candidate) => candidate.name === name.replaceAll("-", "_"));
      const names = fields.map((candidate) => flagOf(candidate).slice(2));
      if (!field)
        throw invalid(`--each names ${quote(name)}, which is no target flag here.`, suggest(name, names));
      all.set(field, [...(all.get(field) ?? []), ...(await valuesIn(file))]);
    }
    for (const [field, values] of given)
      all.set(field, [
        ...(all.get(field) ?? []),
        ...values.map((value): [string, string] => [value, flagOf(field)]),
      ]);
    return new Map([...all].map(([field, values]) => [field, distinct(field, values)]));
  }

  return {
    option(field, option) {
      fields.push(field);
      return option.argParser((text: string) => {
        given.set(field, repeatable(text, given.get(field)));
        order.push(field);
        return text;
      });
    },
    addTo(command) {
      const [first] = fields.toSorted((a, b) => Number(b.name === "repo") - Number(a.name === "repo"));
      if (!first) return command;
      const example = `--each ${flagOf(first).slice(2)}=list.txt`;
      const help = `a file with one value of a target flag on each line, as in ${example}; - is stdin`;
      return command
        .addOption(
          new Option("--each <flag=file>", help).argParser(
            keyValue("--each", `Name the flag too, as in ${example}.`),
          ),
        )
        .option("--plan-only", "plan a task and do not run it")
        .addHelpText(
          "after",
          "\nA target flag that is given more than once, or in --each, makes one task with one review.",
        );
    },
    areForTask: ({ each, planOnly }) => Boolean(each || planOnly) || fields.some(isSeveral),
    async actions(flags, params) {
      refusePairs();
      const values = [...(await read(flags))];
      const several = values.filter(([, { length }]) => length > 1);
      refuseTooMany([
        ...several.map(([field, { length }]): Factor => [length, `values of ${flagOf(field)}`]),
        ...(params.length > 1 ? [[params.length, "secrets"] as Factor] : []),
      ]);
      const { operations } = await session.client().broker.getCatalog();
      const targetFields = operations.find(({ name }) => name === spec.name)?.target_fields;
      for (const [field] of several) if (!targetFields?.includes(field.name)) throw givenTwice(flagOf(field));
      const actions = values
        .reduceRight(
          (inner, [{ name }, list]) =>
            list.flatMap((value) => inner.map((each) => ({ ...each, [name]: value }))),
          params,
        )
        .map((each) => ({ operation: spec.name, params: each }) as Action);
      return { actions, summary: summaryOf(values.filter(([{ name }]) => targetFields?.includes(name))) };
    },
  };
}

type Factor = readonly [size: number, what: string];

/** Several tasks would be several reviews, each of a part that does not show the whole. So none is planned. */
function refuseTooMany(factors: readonly Factor[]): void {
  const limit = rulesOf(TaskManifestSchema.field.actions).maxItems;
  const total = factors.reduce((product, [size]) => product * size, 1);
  if (total <= limit) return;
  const [[size, what] = [total, ""]] = factors;
  throw new OpaqueError(
    "too_large",
    `${factors.map((factor) => factor.join(" ")).join(" times ")} make ${count(total, "action")}, and a task holds ${limit}. Nothing was planned.`,
    `Split the list, and give at most ${Math.max(1, Math.floor((limit * size) / total))} ${what} to each command.`,
  );
}
