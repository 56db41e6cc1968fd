import type { Command } from "commander";
import type { Config } from "../../config/config.js";
import { forbidden, OpaqueError } from "../../contract/error.js";
import { unlessRefused } from "../../host/if-possible.js";
import { group } from "../flags.js";
import { outline } from "../layout.js";
import type { Session } from "../session.js";
import { missingLines } from "../task-running.js";

/** For a caller with no home, whom the advice to run `opaque init` would lead away from its broker. */
async function refuseIfAnothersBroker({ client }: Session): Promise<void> {
  const ask = async () => client().broker.getStatus();
  if (!(await unlessRefused(ask()))) return;
  throw forbidden(
    `A broker answers at ${client().socket}, but only its owner can read its profiles.`,
    "Run this as the owner, outside an agent run, with OPAQUE_HOME set if its home is not ~/.opaque.",
  );
}

export function addProfile(program: Command, session: Session): void {
  const { home, env, out } = session;
  const command = group(program, "profile", "Look at the sandbox profiles in the broker's home", [
    "opaque profile list",
    "opaque profile check dev",
    "opaque profile check dev -- npm test",
  ]);

  async function open(): Promise<Config & { names: string[] }> {
    const { isBrokersHome } = await import("../../config/own-config.js");
    if (!isBrokersHome(home)) await refuseIfAnothersBroker(session);
    const { loadConfig } = await import("../../config/config.js");
    const { profileNames } = await import("../../sandbox/profile.js");
    const config = loadConfig(home, env);
    return { ...config, names: profileNames(config.sandboxes.site) };
  }

  command("list", "List the profiles", async () => {
    const { names } = await open();
    if (names.length === 0) out.say(`There is no profile. Write one as ${home.profiles}/NAME.toml.`);
    out.result({ profiles: names.map((name) => ({ name })) }, names);
  });

  command(
    "show <name>",
    "Show a profile as a review would, with its paths resolved",
    async (name: string) => {
      const { loadProfile } = await import("../../sandbox/profile.js");
      const { env: literals, ...shown } = loadProfile((await open()).sandboxes.site, name);
      const described = { name, ...shown, env_names: Object.keys(literals) };
      out.result({ profile: described }, outline(described));
    },
  );

  command(
    "check [name] [command...]",
    "Try a profile's sandbox and hosts, or all profiles', without any secret. With a command, show its output and the hosts that it is refused",
    async (only: string | undefined, argv: string[]) => {
      const config = await open();
      const { missingSecrets, reachOf, tryHosts, tryProfile } = await import("../profile-trial.js");
      if (only !== undefined && argv.length > 0) {
        const trial = await tryProfile(config, only, argv, out);
        process.exitCode = trial.exit_code;
        return out.result(trial, [
          ...trial.refused.map((destination) => `${destination} was refused: it is not in network.allow.`),
          ...trial.failures.map((failure) => `A host in network.allow ${failure}.`),
          `The command exited with ${trial.exit_code}.`,
          ...(trial.exit_code === 0 ? [] : reachOf(config, only)),
        ]);
      }
      const checked = only === undefined ? config.names : [only];
      for (const name of checked) {
        const { exit_code, failures } = await tryProfile(config, name, [], out);
        if (exit_code !== 0)
          throw new OpaqueError(
            "operation_disabled",
            `Under ${name}, \`true\` exits with ${exit_code}.`,
            "Check its paths.",
          );
        const faults = [
          ...failures.map((failure) => `A host ${failure}.`),
          ...(await tryHosts(config, name)),
        ];
        if (faults.length > 0)
          throw new OpaqueError(
            "provider_unreachable",
            `The sandbox of ${name} works, but not its network. ${faults.join(" ")}`,
            "Check its network.allow, that those servers are up, and [proxy] in config.toml.",
          );
      }
      const profiles = checked.map((name) => ({ name, ok: true, missing: missingSecrets(config, name) }));
      const lines = profiles.flatMap(({ name, missing }) => [
        missing.length > 0 ? `Profile ${name} will work once it has its secrets.` : `Profile ${name} works.`,
        ...missingLines(missing),
      ]);
      out.result({ profiles }, lines);
    },
  );
}
