import { existsSync, lstatSync, readdirSync, statSync } from "node:fs";
import { dirname, isAbsolute, join, resolve } from "node:path";
import { z } from "zod";
import { invalid, OpaqueError } from "../contract/error.js";
import { quote, suggest } from "../contract/suggest.js";
import { ifPossible } from "../host/if-possible.js";
import { checkSettings } from "../host/settings.js";
import { MIB, readTextFile } from "../host/text-file.js";
import { parseToml } from "../host/toml.js";
import { systemPaths } from "./bubblewrap.js";
import { ownCode, refuseReplaceable } from "./own-code.js";
import { above, exposedBy, isWithin, placeOf, realPath, refuseEscape, refuseExposure } from "./paths.js";
import { destinationOf } from "./proxy.js";

const text = z.string().refine((value) => !value.includes("\0"), { error: "cannot hold a NUL" });
const paths = z.array(text.min(1)).max(32).default([]);
const variables = z.record(z.string().regex(/^(?!__proto__$)[A-Za-z_]\w*$/), text, {
  error: ({ code }) => (code === "invalid_key" ? "a variable's name is letters, digits and _" : undefined),
});

const destination = z
  .string()
  .refine(destinationOf, { error: "must be HOST:PORT, such as api.github.com:443, with no wildcard" })
  .transform((given) => destinationOf(given) as string);

const schema = z.strictObject({
  profile: z.strictObject({
    name: z.string().optional(),
    project_dir: text.refine((path) => /^(\/|~(\/|$))/.test(path), { error: "must start with / or ~/" }),
    write_paths: paths,
    extra_read_paths: paths,
    log_file: text.regex(/[^/]$/, { error: "must name a file" }).optional(),
    sandbox: z.boolean().default(true),
  }),
  network: z.strictObject({ allow: z.array(destination).default([]) }).prefault({}),
  secrets: variables.default({}),
  env: variables.default({}),
  limits: z
    .strictObject({
      timeout_secs: z.int().min(1).max(86_400).default(3600),
      max_output_bytes: z
        .int()
        .nonnegative()
        .default(10 * MIB),
    })
    .prefault({}),
});

/** A profile's file, checked. Its paths are as they were written. */
type ProfileFile = z.output<typeof schema>;

/** What a command may touch. Paths are real and absolute. */
export interface Confinement {
  readonly sandbox: boolean;
  readonly project_dir: string;
  readonly write_paths: readonly string[];
  readonly extra_read_paths: readonly string[];
  readonly network: readonly string[];
}

export interface Profile extends Confinement, Readonly<ProfileFile["limits"]> {
  /** Its directory is real. The file itself is replaced, never followed. */
  readonly log_file?: string;
  /** References, by the variable that gets each one's value. */
  readonly secrets: Readonly<Record<string, string>>;
  readonly env: Readonly<Record<string, string>>;
}

/** Where profiles are, and what their paths are resolved against. */
export interface Site {
  readonly profiles: string;
  /** What `~` stands for. */
  readonly userHome: string;
  /** The broker's home and sockets. */
  readonly privatePaths: readonly string[];
  /** What else no sandbox may show. */
  readonly hidden: readonly string[];
}

export const isProfileName = (name: string): boolean => /^[a-z0-9][a-z0-9_-]{0,63}$/.test(name);

export function profileNames({ profiles }: Site): string[] {
  const files = existsSync(profiles) ? readdirSync(profiles) : [];
  return files
    .flatMap((file) => /^(.*)\.toml$/.exec(file)?.[1] ?? [])
    .filter(isProfileName)
    .sort();
}

export function readProfile(site: Site, name: string): ProfileFile {
  const names = profileNames(site);
  if (!names.includes(name)) {
    const hint = `The broker's owner writes it as ${join(site.profiles, "NAME.toml")}, with a lower-case name.`;
    throw new OpaqueError(
      "not_found",
      `There is no profile ${quote(name)}.`,
      names.length > 0 ? suggest(name, names) : hint,
    );
  }
  const file = join(site.profiles, `${name}.toml`);
  const written = parseToml(readTextFile(file, MIB, "Check its permissions."), file);
  const read = checkSettings(schema, written, file);
  if ((read.profile.name ?? name) !== name)
    throw invalid(`${file}: profile.name is not ${name}.`, "Give it the file's name.");
  for (const [variable, ref] of Object.entries(read.secrets)) {
    if (variable in read.env)
      throw invalid(`${file}: ${variable} is in both [secrets] and [env].`, "Keep one.");
    if (ref.startsWith("profile:"))
      throw invalid(`${file}: secrets.${variable} names a profile.`, "Use the reference behind it.");
  }
  if (!read.profile.sandbox && read.network.allow.length > 0) {
    throw invalid(`${file}: network.allow cannot be enforced with sandbox = false.`, "Remove one of them.");
  }
  return read;
}

/** Reads a profile once, and resolves its paths as they are now. */
export function loadProfile(site: Site, name: string): Profile {
  const { profile, network, secrets, env, limits } = readProfile(site, name);
  const hidden = profile.sandbox ? [...site.privatePaths, ...site.hidden] : [];
  const expand = (written: string): string => written.replace(/^~(?=\/|$)/, () => site.userHome);
  const project = realPath(resolve(expand(profile.project_dir)));
  const inFull = (written: string): string => resolve(project, expand(written));
  // An agent can write in the project, and a command in its write paths.
  const untrusted = [project, ...profile.write_paths.map((written) => realPath(inFull(written)))];

  function resolved(key: string, written: string): string {
    const what = `Profile ${name}: ${key}`;
    // The broker itself writes the log, sandbox or none, in place of whatever has its name.
    const isLog = key === "log_file";
    const path = (isLog ? placeOf : realPath)(inFull(written));
    refuseExposure(what, path, isLog ? [...site.privatePaths, ...site.hidden, ...ownCode()] : hidden);
    refuseEscape(what, isLog ? dirname(inFull(written)) : inFull(written), untrusted);
    if (!isAbsolute(expand(written)) && !isWithin(path, project)) {
      throw invalid(
        `${what} has a relative path that leads out of the project, to ${path}.`,
        "If that is meant, write it in full.",
      );
    }
    if (isLog && ifPossible(() => lstatSync(path).isDirectory()))
      throw invalid(`${what} names ${path}, which is a directory.`, "Name a file in it.");
    const inTheWay = above(path).find((each) => ifPossible(() => !statSync(each).isDirectory()));
    if (inTheWay)
      throw invalid(`${what} leads through ${inTheWay}, which is a file.`, "Correct the profile.");
    if (key === "write_paths" || isLog || existsSync(path)) return path;
    throw invalid(`${what} names ${path}, which does not exist.`, "Create it, or correct the profile.");
  }

  const project_dir = resolved("project_dir", profile.project_dir);
  if (!statSync(project_dir).isDirectory())
    throw invalid(`Profile ${name}: project_dir is not a directory.`, "Correct it.");
  const write_paths = profile.write_paths.map((path) => resolved("write_paths", path));
  if (profile.sandbox) {
    for (const path of systemPaths()) refuseExposure("A system directory", realPath(path), site.privatePaths);
    for (const path of write_paths) {
      const code = exposedBy(path, ownCode());
      if (code !== undefined) refuseReplaceable(path, code);
    }
  }
  return {
    sandbox: profile.sandbox,
    project_dir,
    write_paths,
    extra_read_paths: profile.extra_read_paths.map((path) => resolved("extra_read_paths", path)),
    log_file: profile.log_file && resolved("log_file", profile.log_file),
    network: network.allow,
    secrets,
    env,
    ...limits,
  };
}
