// Logs in to PostgreSQL, by SCRAM alone. In the other ways the server gets the password, or a hash that is as good,
// and proves nothing: whoever had taken over its port or its certificate could simply ask.
import type { OpaqueError } from "../../contract/error.js";
import { type Socket, startTls } from "../../http/conversation.js";
import { rejected } from "../../http/failure.js";
import { TransportError } from "../../http/transport.js";
import type { Database } from "./declaration.js";
import {
  int32,
  type Message,
  malformed,
  message,
  PROTOCOL,
  strings,
  TLS_REQUEST,
  take,
  takeMessage,
} from "./wire.js";

const [OK, CLEARTEXT, MD5, SASL, SASL_CONTINUE, SASL_FINAL] = [0, 3, 5, 10, 11, 12];
const MAX_GREETING_MESSAGES = 200;

/** The run-time settings that a client starts with, as names and values. */
export type Settings = ReadonlyMap<string, string>;

/** All that a login needs, as plain data that another thread can be given. */
export interface Entry extends Pick<Database, "name" | "dbname" | "hasTls" | "needsChannelBinding"> {
  readonly host: string;
  readonly ca: string | undefined;
  readonly user: string;
  readonly password: string;
  readonly settings: Settings;
}

export interface Login {
  /** What the server said after it let us in, up to and with ReadyForQuery. */
  readonly greeting: readonly Message[];
  readonly isBound: boolean;
}

const OTHER_WAYS: Readonly<Record<number, string>> = {
  [OK]: "asks for no password",
  [CLEARTEXT]: "asks for the password in clear text",
  [MD5]: "asks for an MD5 hash of the password",
};

const BAD_SETTING = ["refused a setting that the client starts with", "Check the client's options."] as const;

/** By SQLSTATE. The server's own words are not passed on, since they name the role, which may be a secret. */
const REFUSALS: Readonly<Record<string, readonly [cause: string, hint: string]>> = {
  "28P01": ["refused the password, or knows no such user", "Check the user, and store the right password."],
  "28000": ["does not let this user log in from here", "Check pg_hba.conf, and that the role has LOGIN."],
  "3D000": ["does not exist on its server", "Create it, or correct url in config.toml."],
  "42501": ["denied permission", "Grant the role CONNECT, and check the client's options."],
  "53300": ["has too many connections", "Close some, or raise the limit of the role or the server."],
  "57P03": ["is starting or stopping", "Connect again in a moment."],
  "22023": BAD_SETTING,
  "42704": BAD_SETTING,
  "55P02": BAD_SETTING,
};

function refusalIn({ name }: Entry, body: Buffer): OpaqueError {
  const [, sqlstate = "08004"] = /(?:^|\0)C([0-9A-Z]{5})\0/.exec(body.toString("latin1")) ?? [];
  const [cause, hint] = REFUSALS[sqlstate] ?? ["refused the login", "The server's log says why."];
  return rejected(`The database ${name} ${cause} (SQLSTATE ${sqlstate}).`, hint);
}

/** Turns a new connection to TLS, unless the server goes without. */
export async function secured(entry: Entry, plain: Socket, abandoned: AbortSignal): Promise<Socket> {
  if (!entry.hasTls) return plain;
  plain.write(message("", int32(TLS_REQUEST)));
  if ((await take(plain, 1)).toString() !== "S") throw new TransportError("not_connected", "offers no TLS");
  return startTls(plain, entry.host, { ca: entry.ca }, abandoned);
}

async function next(entry: Entry, socket: Socket): Promise<Message> {
  const heard = await takeMessage(socket);
  if (heard.type === "E") throw refusalIn(entry, heard.body);
  return heard;
}

/** Tells whether the login was bound to the TLS connection. */
async function authenticate(entry: Entry, socket: Socket): Promise<boolean> {
  const { default: sasl } = await import("pg/lib/crypto/sasl.js");
  const tls = entry.hasTls ? socket : undefined;
  const unproven = (): OpaqueError =>
    rejected(
      `The database ${entry.name} did not prove that it knows the password.`,
      "Something else may be answering at its address. Check that before you connect again.",
    );
  const unsafe = (way: string): OpaqueError =>
    rejected(
      `The database ${entry.name} ${way}, and the broker logs in only by SCRAM-SHA-256. No password was sent.`,
      "Use scram-sha-256 in pg_hba.conf and for password_encryption, then set the role's password again.",
    );

  async function step(expected: number): Promise<string> {
    const { type, body } = await next(entry, socket);
    if (type !== "R" || body.length < 4) throw malformed();
    const code = body.readInt32BE();
    if (code === expected) return body.toString("utf8", 4);
    throw expected === SASL ? unsafe(OTHER_WAYS[code] ?? "asks for another kind of login") : unproven();
  }

  const offered = (await step(SASL)).split("\0");
  const isBound = tls !== undefined && offered.includes("SCRAM-SHA-256-PLUS");
  if (!isBound && !offered.includes("SCRAM-SHA-256")) throw unsafe("asks for another kind of login");
  if (!isBound && entry.needsChannelBinding)
    throw rejected(`The database ${entry.name} offers no channel binding.`, "Check what answers at its url.");
  const session = sasl.startSession(offered, tls);
  const opening = Buffer.from(session.response);
  socket.write(message("p", strings([session.mechanism]), int32(opening.length), opening));
  await sasl.continueSession(session, entry.password, await step(SASL_CONTINUE), tls).catch(() => {
    throw rejected(
      `The database ${entry.name} sent a challenge that the broker cannot answer.`,
      "Check that scram_iterations is at most 100000, and that its certificate is signed with RSA or ECDSA.",
    );
  });
  socket.write(message("p", Buffer.from(session.response)));
  const proof = await step(SASL_FINAL);
  try {
    sasl.finalizeSession(session, proof);
  } catch {
    throw unproven();
  }
  await step(OK);
  return isBound;
}

export async function untilReady(entry: Entry, socket: Socket): Promise<Message[]> {
  const heard: Message[] = [];
  while (heard.at(-1)?.type !== "Z")
    if (heard.push(await next(entry, socket)) > MAX_GREETING_MESSAGES) throw malformed();
  return heard;
}

/** Logs in on a new connection, and gives the socket to use from then on. */
export async function logIn(
  entry: Entry,
  plain: Socket,
  abandoned: AbortSignal,
): Promise<Login & { readonly socket: Socket }> {
  const socket = await secured(entry, plain, abandoned);
  const pairs = ["user", entry.user, "database", entry.dbname, ...[...entry.settings].flat(), ""];
  socket.write(message("", int32(PROTOCOL), strings(pairs)));
  const isBound = await authenticate(entry, socket);
  return { socket, greeting: await untilReady(entry, socket), isBound };
}

export const logOut = (socket: Socket): void => void socket.end(message("X"), () => socket.destroy());
