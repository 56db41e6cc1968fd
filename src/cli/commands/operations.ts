// `opaque PROVIDER VERB --field value`: one command for each operation, made from its descriptor.
import { type DescField, ScalarType } from "@bufbuild/protobuf";
import { type Command, Option } from "commander";
import { OPERATIONS, type OperationSpec, rulesOf } from "../../contract/descriptors.js";
import { invalid } from "../../contract/error.js";
import { Secret } from "../../secrets/secret.js";
import { examples, keyValue, wholeNumber } from "../flags.js";
import { readSecretValue } from "../secret-input.js";
import type { Session } from "../session.js";
import { createTargets, flagOf, givenTwice, mayRepeat, type TargetFlags } from "../targets.js";
import { planAndRun } from "../task-running.js";
import { addRequestOptions, execute, type RequestFlags } from "./execute.js";

const exampleOf = ({ command, example }: OperationSpec): string =>
  `opaque ${command.join(" ")} ${example}`.trim();

/** The others stay out of the help, and answer with the reason if they are typed. */
const canRun = ({ safety }: OperationSpec): boolean => safety !== "reveal";

function parserFor(field: DescField): (text: string) => unknown {
  const flag = flagOf(field);
  if (field.scalar === ScalarType.STRING) return (text) => text;
  if (field.scalar !== ScalarType.BOOL) return wholeNumber(flag);
  return (text) => {
    if (text === "true" || text === "false") return text === "true";
    throw invalid(`${flag} must be true or false.`, `Write ${flag}, or ${flag} false.`);
  };
}

function optionFor(field: DescField): Option {
  const { description, required, allowed, fallback } = rulesOf(field);
  const flag = flagOf(field);
  const parse = parserFor(field);
  const sentences = [
    description,
    required && "Required.",
    allowed.length > 0 && `One of ${allowed.join(", ")}.`,
    fallback && `Default: ${fallback}.`,
  ];
  const help = sentences.filter(Boolean).join(" ");
  if (field.fieldKind === "map")
    return new Option(`${flag} <key=value>`, `${help} Repeatable.`).argParser(keyValue(flag));
  if (field.fieldKind === "list") {
    const isText = field.scalar === ScalarType.STRING;
    const items = (text: string): unknown[] => (isText ? [text] : text.split(",")).map(parse);
    const option = new Option(`${flag} <${isText ? "value" : "n,n,…"}>`, `${help} Repeatable.`);
    return option.argParser((text, earlier: unknown[] = []) => [...earlier, ...items(text)]);
  }
  const option = new Option(`${flag} ${field.scalar === ScalarType.BOOL ? "[true|false]" : "<value>"}`, help);
  return option.argParser((text, earlier) => {
    if (earlier !== undefined) throw givenTwice(flag);
    return parse(text);
  });
}

/** Refuses what only a single action can honour. */
function refuseInTask({ target, requestId }: RequestFlags, literal: string | undefined): void {
  if (literal)
    throw invalid(
      "A task takes a reference, and no value.",
      `Store it with \`opaque secrets add\`, and give --${literal}-ref.`,
    );
  if (target)
    throw invalid("--target is for a single action.", "Leave it out. --plan-only shows each target.");
  if (requestId !== undefined)
    throw invalid(
      "--request-id cannot keep a task from being planned again.",
      "Give it to `opaque task run ID`. `opaque task list` shows a task that is planned already, and --plan-only plans a new one.",
    );
}

function addOperation(parent: Command, spec: OperationSpec, session: Session): void {
  const [provider, verb] = spec.command;
  const command = parent.command(verb, { hidden: !canRun(spec) }).description(spec.description);
  const ownVerb = spec.name.slice(provider.length + 1).replaceAll("_", "-");
  if (ownVerb !== verb) command.alias(ownVerb);

  const sensitive = spec.input.fields.find((field) => rulesOf(field).sensitive)?.name;
  const targets = createTargets(session, spec);
  const options = spec.input.fields
    .filter(({ name }) => name !== sensitive)
    .map(
      (field) =>
        [
          field.name,
          mayRepeat(spec, field) ? targets.option(field, optionFor(field)) : optionFor(field),
        ] as const,
    );
  for (const [, option] of options) command.addOption(option);
  if (sensitive)
    command.addHelpText(
      "after",
      `\nWithout --${sensitive}-ref, the ${sensitive} is read from stdin or a hidden prompt.`,
    );
  examples(addRequestOptions(targets.addTo(command)), exampleOf(spec));

  command.action(async (flags: RequestFlags & TargetFlags & Record<string, unknown>) => {
    const params = Object.fromEntries(options.map(([name, option]) => [name, flags[option.attributeName()]]));
    const literal = params[`${sensitive}_ref`] === undefined ? sensitive : undefined;
    if (targets.areForTask(flags)) {
      refuseInTask(flags, literal);
      const { actions, summary } = await targets.actions(flags, [params]);
      return planAndRun(session, `${provider} ${verb} ${summary}`.trim(), actions, flags);
    }
    if (literal) params[literal] = new Secret(await readSecretValue("the secret"), "The value").exposeText();
    await execute(session, spec.name, params, flags);
  });
}

export function addOperations(program: Command, session: Session): void {
  for (const provider of new Set(OPERATIONS.map(({ command }) => command[0]))) {
    const specs = OPERATIONS.filter(({ command, boundedOnly }) => command[0] === provider && !boundedOnly);
    // `api` and `database` have commands of their own besides.
    const parent =
      program.commands.find((command) => command.name() === provider) ??
      examples(
        program.command(provider).description(
          specs
            .filter(canRun)
            .map(({ command }) => command[1])
            .join(", "),
        ),
        ...specs.filter(canRun).map(exampleOf),
      );
    // Made only when needed: reading every field's rules would slow the start of each other command.
    program.hook("preSubcommand", (_program, chosen) => {
      if (chosen !== parent && chosen.name() !== "completions") return;
      for (const spec of specs) addOperation(parent, spec, session);
    });
  }
}
