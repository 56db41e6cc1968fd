// Our errors, as PostgreSQL's clients read them.
import { isOpaqueError, OpaqueError } from "../../contract/error.js";
import { fatal } from "../../providers/database/wire.js";

const SQLSTATES: Readonly<Record<string, string>> = {
  broker_unreachable: "57P01",
  internal: "XX000",
  invalid_argument: "08P01",
  provider_unreachable: "08006",
  rate_limited: "53300",
  revoked: "57P01",
};

export const BROKEN = new OpaqueError(
  "provider_unreachable",
  "The connection to the database broke.",
  "Connect again.",
);

/** All of it is in the message, since many clients show nothing else. */
export function errorFor({ code, message: text, hint }: OpaqueError): Buffer {
  const [, ofServer] = (code === "provider_rejected" && /\(SQLSTATE (\w{5})\)/.exec(text)) || [];
  return fatal(ofServer ?? SQLSTATES[code] ?? "28000", `opaque: ${code}: ${text} ${hint}`);
}

/** For a session that `cause` has ended. */
export function cutBy(cause: Error | null): Buffer {
  return errorFor([cause, cause?.cause].find((each) => isOpaqueError(each)) ?? BROKEN);
}
