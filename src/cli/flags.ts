import { type Command, Option } from "commander";
import { DEFAULT_WAIT_SECS } from "../../clients/typescript/wait.js";
import { invalid } from "../contract/error.js";
import { parseJson } from "../host/json.js";
import { readDocument } from "./input.js";

/** Adds examples to a command's help. */
export function examples(command: Command, ...lines: string[]): Command {
  return command.addHelpText("after", `\nExamples:\n${lines.map((line) => `  ${line}`).join("\n")}`);
}

type Subcommand = (usage: string, description: string, action?: Parameters<Command["action"]>[0]) => Command;

/** Returns a function that adds a command under `parent`. One that has options is given its action after them. */
export function under(parent: Command): Subcommand {
  return (usage, description, action) => {
    const command = parent.command(usage).description(description);
    return action ? command.action(action) : command;
  };
}

/** Adds a command that only holds others, with examples of them. */
export function group(program: Command, name: string, description: string, lines: string[]): Subcommand {
  return under(examples(program.command(name).description(description), ...lines));
}

export function wholeNumber(flag: string): (text: string) => number {
  return (text) => {
    if (/^-?\d{1,15}$/.test(text.trim())) return Number(text);
    throw invalid(`${flag} must be a whole number.`, "Write it in digits.");
  };
}

const UNIT_MS: Record<string, number> = { s: 1000, m: 60_000, h: 3_600_000, d: 86_400_000 };

/** Parses a length of time such as 15m, to milliseconds. */
export function duration(flag: string): (text: string) => number {
  return (text) => {
    const [, amount, unit = ""] = /^(\d{1,6})([smhd])$/.exec(text) ?? [];
    if (amount) return Number(amount) * (UNIT_MS[unit] ?? 0);
    throw invalid(`${flag} is not a length of time.`, "Write it like 90s, 15m, 2h or 7d.");
  };
}

export function repeatable(text: string, earlier: string[] = []): string[] {
  return [...earlier, text];
}

/** Parses a repeatable `KEY=VALUE` flag. */
export function keyValue(
  flag: string,
  hint = `Repeat ${flag} for each key.`,
): (text: string, earlier?: Record<string, string>) => Record<string, string> {
  return (text, earlier = {}) => {
    const equals = text.indexOf("=");
    const key = text.slice(0, equals);
    if (equals < 1) throw invalid(`${flag} must be KEY=VALUE.`, hint);
    if (Object.hasOwn(earlier, key)) throw invalid(`${flag} gives one key twice.`, "Give each key once.");
    return { ...earlier, [key]: text.slice(equals + 1) };
  };
}

/** The flags of a command that asks for something which may need a review. */
export interface AskingFlags {
  wait: number;
  reason?: string;
}

export const reasonOption = (): Option =>
  new Option("--reason <text>", "why you ask. Reviewers see it as your own claim, and the log keeps it");

export function waitOption(): Option {
  return new Option("--wait <secs>", "how long to wait for a review; 0 returns approval_pending at once")
    .argParser(wholeNumber("--wait"))
    .default(DEFAULT_WAIT_SECS);
}

export function requestIdOption(): Option {
  return new Option(
    "--request-id <id>",
    "a repeat under the same id sends nothing and returns the first answer",
  );
}

export function manifestOption(): Option {
  return new Option(
    "--manifest <file>",
    "JSON, or TOML if its name ends in .toml; - reads JSON from stdin",
  ).makeOptionMandatory();
}

export interface ParamsFlags {
  params?: string;
  paramsFile?: string;
}

export function addParamsOptions(command: Command): Command {
  return command
    .addOption(new Option("--params <json>", "the parameters, as a JSON object").conflicts("paramsFile"))
    .option("--params-file <file>", "read them from a file, or from stdin with -");
}

export async function readParams({ params, paramsFile }: ParamsFlags): Promise<object> {
  if (paramsFile === undefined) return parseJson(params ?? "{}", "--params") as object;
  return readDocument(paramsFile, "--params-file");
}

export const holdOption = (): Option =>
  new Option(
    "--wait <secs>",
    "how long a request to a declared API waits for its review (default: 50)",
  ).argParser(wholeNumber("--wait"));

export function pointInTime(text: string): string {
  if (/^\d+[a-z]$/.test(text)) return new Date(Date.now() - duration("--since")(text)).toISOString();
  if (/^\d{4}-\d\d-\d\d/.test(text) && !Number.isNaN(Date.parse(text))) return new Date(text).toISOString();
  throw invalid(
    "--since is not a time.",
    "Give an ISO 8601 time such as 2030-01-31T09:00Z, or an age such as 15m, 2h or 7d.",
  );
}

export const sinceOption = (): Option =>
  new Option("--since <time>", "only since an ISO 8601 time, or an age such as 2h").argParser(pointInTime);
