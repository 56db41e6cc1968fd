import { type Command, Option } from "commander";
import { GithubSetActionsSecretSchema } from "../../../gen/opaque/v1/github_pb.js";
import { operationNamed } from "../../contract/descriptors.js";
import { invalid } from "../../contract/error.js";
import { MIB, readTextFile } from "../../host/text-file.js";
import { envNames } from "../env-names.js";
import { examples, reasonOption, waitOption } from "../flags.js";
import type { Session } from "../session.js";
import { createTargets, type TargetFlags } from "../targets.js";
import { planAndRun } from "../task-running.js";

interface Flags extends TargetFlags {
  envFile: string;
  valueRefTemplate: string;
  githubTokenRef?: string;
  wait: number;
}

export function addPublishEnv(program: Command, session: Session): void {
  const github = program.commands.find((command) => command.name() === "github") as Command;
  github.description(`${github.description()}, publish-env`);
  const targets = createTargets(session, operationNamed("github.set_actions_secret"));
  const { repo, environment } = GithubSetActionsSecretSchema.field;
  const command = examples(
    github.command("publish-env"),
    "opaque github publish-env --repo myorg/api --env-file .env.example --value-ref-template 'keychain:opaque/{name}'",
  )
    .description("Publish an Actions secret for each name in a dotenv file, as one task")
    .addOption(targets.option(repo, new Option("--repo <owner/name>", "the repository")))
    .requiredOption("--env-file <file>", "where the names are. Its values are ignored")
    .requiredOption("--value-ref-template <template>", "each value's reference, with {name} for its name")
    .addOption(
      targets.option(
        environment,
        new Option("--environment <name>", "a deployment environment, in place of the repository itself"),
      ),
    )
    .option("--github-token-ref <ref>", "the GitHub token (default: the broker's configured one)");
  targets
    .addTo(command)
    .addOption(waitOption())
    .addOption(reasonOption())
    .action(async (flags: Flags) => {
      const { envFile, valueRefTemplate, githubTokenRef: github_token_ref } = flags;
      if (!valueRefTemplate.includes("{name}")) {
        throw invalid("--value-ref-template has no {name}.", "Write it like 'keychain:opaque/{name}'.");
      }
      const names = envNames(readTextFile(envFile, MIB, "Check --env-file."), envFile);
      const secrets = names.map((secret_name) => {
        const value_ref = valueRefTemplate.replaceAll("{name}", secret_name);
        return { github_token_ref, secret_name, value_ref };
      });
      const { actions } = await targets.actions(flags, secrets);
      await planAndRun(session, "Publish secrets to GitHub", actions, flags);
    });
}
