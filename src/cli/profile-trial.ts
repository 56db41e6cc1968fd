// Runs a command under a profile, in this process and with no secret, so all that it does can be shown.

import { accessSync, constants, existsSync } from "node:fs";
import { dirname } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import type { MissingReference } from "../../gen/plain.js";
import type { Config } from "../config/config.js";
import { type Address, parseAddress } from "../http/address.js";
import { connectTcp } from "../http/connect.js";
import { withPermit } from "../http/permit.js";
import { launch } from "../sandbox/launch.js";
import { loadProfile } from "../sandbox/profile.js";
import type { Trouble } from "../sandbox/proxy.js";
import { splitReference } from "../secrets/store.js";
import type { Output } from "./output.js";

const PLACEHOLDER = "not-the-secret";
const CONNECT_MS = 10_000;

/** Throws unless the missing `path` could be made. */
function checkCreatable(path: string): void {
  if (existsSync(dirname(path))) accessSync(dirname(path), constants.W_OK);
  else checkCreatable(dirname(path));
}

/** Without a command, it runs `true` and changes nothing. */
export async function tryProfile(
  { catalog, sandboxes }: Config,
  name: string,
  command: readonly string[],
  out: Output,
): Promise<Trouble & { exit_code: number }> {
  const profile = loadProfile(sandboxes.site, name);
  const variables = { ...profile.env };
  for (const [variable, ref] of Object.entries(profile.secrets)) {
    catalog.locate(ref, `profile:${name}:${variable}`);
    variables[variable] = PLACEHOLDER;
  }
  // A launch would make the missing ones.
  const write_paths = profile.write_paths.filter((path) => command.length > 0 || existsSync(path));
  for (const path of profile.write_paths) if (!write_paths.includes(path)) checkCreatable(path);
  if (profile.log_file) checkCreatable(profile.log_file);

  const argv = command.length > 0 ? command : ["true"];
  const running = await withPermit("trial", (permit) =>
    launch(sandboxes, { ...profile, write_paths }, argv, variables, permit),
  );
  running.endInput();
  async function show(input: Readable): Promise<void> {
    for await (const line of createInterface({ input })) out.say(line);
  }
  const [exit_code] = await Promise.all([running.exited, show(running.stdout), show(running.stderr)]);
  return { exit_code, ...running.trouble() };
}

/** Connects to each host of a profile as the broker would, and sends nothing. Gives a sentence for each that fails. */
export async function tryHosts({ sandboxes }: Config, name: string): Promise<string[]> {
  async function tryHost(text: string): Promise<string[]> {
    try {
      const signal = AbortSignal.timeout(CONNECT_MS);
      (await connectTcp(parseAddress(text) as Address, { proxy: sandboxes.proxy }, signal)).destroy();
      return [];
    } catch (error) {
      return [`${text} ${(error as Error).message}.`];
    }
  }
  return (await Promise.all(loadProfile(sandboxes.site, name).network.map(tryHost))).flat();
}

/** Only the keychain is asked, and for no value. The broker's environment is not this process's. */
export function missingSecrets({ catalog, sandboxes }: Config, name: string): MissingReference[] {
  const refs = new Set(Object.values(loadProfile(sandboxes.site, name).secrets));
  return [...refs].flatMap((ref) => {
    const [scheme, body] = splitReference(ref);
    const reason = scheme === "keychain" && catalog.storeOf(ref).whyMissing?.(body);
    return reason ? { ref, reason } : [];
  });
}

/** A client that knows no proxy is stopped by the sandbox's own network, where the broker does not see it. */
export function reachOf({ sandboxes }: Config, name: string): string[] {
  const { sandbox, network } = loadProfile(sandboxes.site, name);
  const reached = network.length > 0 ? `only ${network.join(", ")}` : "no host";
  const others =
    "Any other host or port, on loopback too, looks unknown or down until it is in network.allow.";
  return sandbox ? [`It can reach ${reached}. ${others}`] : [];
}
