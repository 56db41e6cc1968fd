// From the text of a policy or a bundle to checked data. Parsers cannot be interrupted, so a long text goes to a thread.
import { createHash } from "node:crypto";
import { once } from "node:events";
import { Worker } from "node:worker_threads";
import { z } from "zod";
import { canonicalJson } from "../canonical/json.js";
import { OpaqueError } from "../contract/error.js";
import { builtPath } from "../host/built.js";
import { checkSettings } from "../host/settings.js";
import { decodeText } from "../host/text-file.js";
import { parseToml } from "../host/toml.js";
import { type Rule, rulesSchema } from "../policy/rules.js";
import { routesSchema, type ToolRoute } from "../providers/tool/route.js";
import { type BundleHeader, openBundle } from "../signing/bundle.js";

/** Parsing this much takes less time than starting a thread does. */
const SHORT_TEXT_BYTES = 32 * 1024;

const schema = z.strictObject({ rules: rulesSchema, tools: routesSchema });

export type PolicyText = { bytes: Uint8Array } & ({ file: string } | { anchors: readonly string[] });

export interface CheckedPolicy {
  /** Names the file or the bundle in errors. */
  readonly source: string;
  readonly digest: string;
  readonly rules: Iterable<Rule>;
  readonly routes: readonly ToolRoute[];
  readonly header?: BundleHeader;
}

type CheckedText = CheckedPolicy & Pick<PolicyText, "bytes">;

/** Rules cross over as batches of JSON, so that they can be taken up a few at a time. */
export type ThreadReply =
  | { checked: Omit<CheckedText, "rules">; batches: Uint8Array[] }
  | { refusal: ReturnType<OpaqueError["toJSON"]> };

/** The labelled digest of their canonical JSON, without holding all of that at once. */
function digestOf(rules: readonly Rule[]): string {
  const hash = createHash("sha256").update("opaque.v1.policy\n[");
  for (const [index, rule] of rules.entries()) hash.update(`${index > 0 ? "," : ""}${canonicalJson(rule)}`);
  return hash.update("]").digest("hex");
}

export function checkDocument(document: unknown, source: string): CheckedPolicy {
  const { rules, tools: routes } = checkSettings(schema, document, source);
  return { source, digest: digestOf(rules), rules, routes };
}

export function checkText(given: PolicyText): CheckedText {
  const { bytes } = given;
  const text = decodeText(bytes, "file" in given ? given.file : "The bundle");
  if ("file" in given) return { ...checkDocument(parseToml(text, given.file), given.file), bytes };
  const { policy, ...header } = openBundle(text, (signer) => given.anchors.includes(signer));
  return { ...checkDocument(policy, `Bundle ${header.version}`), header, bytes };
}

function* rulesIn(batches: Uint8Array[]): Iterable<Rule> {
  for (const batch of batches) yield* JSON.parse(new TextDecoder().decode(batch));
}

/** As `checkText`, without holding up this thread. The bytes are moved and not copied, so use those that come back. */
export async function checkTextAside(given: PolicyText): Promise<CheckedText> {
  if (given.bytes.length <= SHORT_TEXT_BYTES) return checkText(given);
  const thread = new Worker(builtPath("bin/policy-thread.js"), {
    workerData: given,
    transferList: [given.bytes.buffer as ArrayBuffer],
    resourceLimits: { maxYoungGenerationSizeMb: 8 },
  });
  const [reply] = (await once(thread, "message")) as [ThreadReply];
  await thread.terminate();
  if ("checked" in reply) return { ...reply.checked, rules: rulesIn(reply.batches) };
  throw new OpaqueError(reply.refusal.code, reply.refusal.message, reply.refusal.hint);
}
