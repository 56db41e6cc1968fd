// database.connect. The attempt is the login. The session that follows is tracked, and cut, as a streamed reply is.
import type { Readable } from "node:stream";
import type { Params } from "../../action/prepared.js";
import type { Attempt, Draft, Handler, ResultOf } from "../../action/provider.js";
import { OpaqueError } from "../../contract/error.js";
import { isLocal } from "../../http/address.js";
import { converse, type Socket, type Talk } from "../../http/conversation.js";
import { neverAgain, unlessItArrived } from "../../http/retry.js";
import { type Exchange, TransportError } from "../../http/transport.js";
import { secretUnavailable } from "../../secrets/secret.js";
import { credentialsOf, type Database, type Databases, databaseNamed } from "./declaration.js";
import { type Entry, type Login, logIn, logOut, type Settings } from "./login.js";
import { cancel, keyOf, terminate } from "./stop.js";

export interface Session extends Login {
  /** Stands for the connection, and holds none of its bytes. It ends if the server leaves, and is destroyed to cut it. */
  readonly life: Readable;
}

/** A stock client that waits to be let in. */
export interface Visit {
  readonly settings: Settings;
  /** Logs in on a new connection, and keeps that for the client. */
  logIn(entry: Entry, plain: Socket, abandoned: AbortSignal): Promise<Session>;
  /** Left here by the handler. It stops the statement that is running. */
  cancel?: () => Promise<void>;
}

async function textOf(ref: string, attempt: Attempt): Promise<string> {
  const text = (await attempt.secret(ref)).exposeText();
  // In a start-up message, what follows it would be another setting.
  if (text.includes("\0"))
    throw secretUnavailable(`${ref} holds a NUL character.`, "Store it again without.");
  return text;
}

function explain(error: unknown, { name }: Database): unknown {
  if (!(error instanceof TransportError)) return error;
  const hint = `Check that it is up, and url and ca_file in [databases.${name}].`;
  return new OpaqueError("provider_unreachable", `The database ${name} ${error.message}.`, hint);
}

async function entryTo(database: Database, attempt: Attempt, settings: Settings = new Map()): Promise<Entry> {
  const { name, dbname, hasTls, needsChannelBinding, address, route } = database;
  const user = "ref" in database.user ? await textOf(database.user.ref, attempt) : database.user.role;
  const password = await textOf(database.password, attempt);
  return {
    name,
    dbname,
    hasTls,
    needsChannelBinding,
    host: address.host,
    ca: route.ca,
    user,
    password,
    settings,
  };
}

function dial<T>({ address, route, hasTls }: Database, talk: Talk<T>): Exchange<T> {
  // `localhost` is a name, which could lead elsewhere.
  const way = hasTls ? route : { timeoutMs: route.timeoutMs, shuns: (ip: string) => !isLocal(ip) };
  return converse(address, way, talk);
}

async function tryLogin(database: Database, attempt: Attempt): Promise<Login> {
  const entry = await entryTo(database, attempt);
  const login = await attempt.read(
    dial(database, (plain, abandoned) => logIn(entry, plain, abandoned)),
    unlessItArrived,
  );
  logOut(login.socket);
  return login;
}

async function openSession(database: Database, attempt: Attempt, visit: Visit): Promise<Login> {
  const entry = await entryTo(database, attempt, visit.settings);
  const talk: Talk<Session> = (plain, abandoned) =>
    visit.logIn(entry, plain, AbortSignal.any([abandoned, attempt.revoked]));
  const session = await attempt
    .read(dial(database, talk), unlessItArrived)
    .catch((error: unknown) => Promise.reject(attempt.revoked.reason ?? error));
  attempt.keepOpen(session.life);
  const key = keyOf(session);
  if (key) {
    const stop = dial(database, cancel(entry, key));
    // A server does not notice that its client has gone until the statement is done. The last of these runs first,
    // and works even if the role can no longer log in.
    for (const end of [dial(database, terminate(entry, key)), stop])
      attempt.defer(async (permit) => session.life.readableEnded || end(permit));
    visit.cancel = () => attempt.read(stop, neverAgain);
  }
  return session;
}

async function connect(database: Database, attempt: Attempt): Promise<ResultOf<"database.connect">> {
  const visit = attempt.payload as Visit | undefined;
  const login = visit ? openSession(database, attempt, visit) : tryLogin(database, attempt);
  const { isBound } = await login.catch((error: unknown) => Promise.reject(explain(error, database)));
  return { has_tls: database.hasTls, has_channel_binding: isBound };
}

export function databaseHandler(databases: Databases): Handler {
  const named = ({ database }: Params): Database => databaseNamed(databases, database as string);
  return {
    prepare(params: Params, visit?: unknown): Draft<object> {
      const database = named(params);
      return {
        params: { database: database.name, url: database.url, declaration: database.digest },
        target: { database: database.name },
        credentials: credentialsOf(database),
        opensSession: true,
        payload: visit,
      };
    },
    confirm(params: Params): void {
      if (isAsDeclared(databases, params)) return;
      const text = `The declaration of ${params.database} has changed since this connection was asked for.`;
      throw new OpaqueError("conflict", text, "Connect again.");
    },
    run: (params, attempt) => connect(named(params), attempt),
  };
}

export const isAsDeclared = (databases: Databases, { database, declaration }: Params): boolean =>
  databases.get(database as string)?.digest === declaration;
