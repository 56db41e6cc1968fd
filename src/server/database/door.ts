// The way in for PostgreSQL's clients: a Unix socket, which tells the broker who calls, and so needs no password.
import { randomBytes } from "node:crypto";
import type { Socket } from "node:net";
import type { Logger } from "pino";
import type { Caller } from "../../../gen/plain.js";
import { isOpaqueError, OpaqueError } from "../../contract/error.js";
import { DATABASE_PORT } from "../../contract/tunnel.js";
import { CRASHED, describeCrash } from "../../host/crash.js";
import { LazyAbort } from "../../host/lazy-abort.js";
import { TransportError } from "../../http/transport.js";
import { holderOf } from "../../policy/caller.js";
import type { Databases } from "../../providers/database/declaration.js";
import type { Session, Visit } from "../../providers/database/handler.js";
import type { Settings } from "../../providers/database/login.js";
import { CONNECT } from "../../providers/database/provider.js";
import { CANCEL_REQUEST, int32, message } from "../../providers/database/wire.js";
import type { Broker } from "../broker.js";
import { STOPPING } from "../rpc.js";
import { errorFor } from "./errors.js";
import { dismiss } from "./relay.js";
import { createRelayPool } from "./relay-pool.js";
import { type RelayedSession, startSession } from "./session.js";
import { databaseFor, firstMessage, readStartup } from "./startup.js";

const WAIT_SECS = 50;
const STARTUP_MS = 30_000;
/** For each caller. Past twice as many, a connection is closed without an answer. */
const MAX_CONNECTIONS = 256;

const LEFT = new OpaqueError("revoked", "The caller left.", "Connect again if it is still wanted.");
const BUSY = new OpaqueError(
  "rate_limited",
  `You have ${MAX_CONNECTIONS} connections open.`,
  "Close some of them.",
);

/** One caller's connection, from its first byte. */
interface Guest {
  /** Closed once it is handed to its session. */
  readonly client: Socket;
  /** Ends the wait to be let in. */
  readonly cancelled: LazyAbort;
  visit?: Visit;
  session?: RelayedSession;
  /** What it cancels a statement with. The server's own key stays here, so that it works for no one else. */
  key?: Buffer;
}

export interface DatabaseDoor {
  accept(client: Socket, caller: Caller): void;
  /** Refuses new connections, and cuts the others. */
  drain(): void;
  /** Once the sessions have closed, this ends their threads. */
  close(): Promise<unknown>;
}

/** Each database's variable, for a program that finds the socket in `directory`. */
export function databaseVariables(databases: Databases, directory: string): Record<string, string> {
  const query = `host=${encodeURIComponent(directory).replaceAll("%2F", "/")}&sslmode=disable`;
  return Object.fromEntries(
    [...databases.values()].map(({ name, dbname, env }) => [
      env,
      `postgresql://${name}@localhost:${DATABASE_PORT}/${encodeURIComponent(dbname)}?${query}`,
    ]),
  );
}

function welcome(guest: Guest, { greeting }: Session): Buffer {
  const told = greeting.map(({ type, body }) => {
    if (type !== "K") return message(type, body);
    guest.key = Buffer.concat([body.subarray(0, 4), randomBytes(4)]);
    return message(type, guest.key);
  });
  return Buffer.concat([message("R", int32(0)), ...told]);
}

export function createDatabaseDoor({ gate, policy }: Broker, log: Logger): DatabaseDoor {
  const byHolder = new Map<string, Set<Guest>>();
  const stopping = new LazyAbort();
  const relays = createRelayPool(log);

  function visitOf(guest: Guest, settings: Settings): Visit {
    const logIn: Visit["logIn"] = async (entry, server, abandoned) => {
      guest.session = await startSession(await relays.open(), entry, server, abandoned);
      return guest.session;
    };
    return { settings, logIn };
  }

  async function serve(guest: Guest, caller: Caller, fellows: ReadonlySet<Guest>): Promise<void> {
    const { client, cancelled } = guest;
    const slow = setTimeout(() => client.destroy(), STARTUP_MS).unref();
    const body = await firstMessage(client).finally(() => clearTimeout(slow));
    if (body.length >= 4 && body.readInt32BE() === CANCEL_REQUEST) {
      const meant = [...fellows].find(({ key }) => key?.equals(body.subarray(4)));
      // As with PostgreSQL itself, there is never an answer.
      await meant?.visit?.cancel?.().catch(() => {});
      return dismiss(client);
    }
    const startup = readStartup(body, client);
    stopping.throwIfAborted();
    if (fellows.size > MAX_CONNECTIONS) throw BUSY;
    const params = { database: databaseFor(policy().databases, startup).name };
    guest.visit = visitOf(guest, startup.settings);
    const action = await gate.prepare(caller, { operation: CONNECT, params }, { incoming: guest.visit });
    const patience = {
      deadline: performance.now() + (startup.waitSecs ?? WAIT_SECS) * 1000,
      reason: startup.reason,
      cancelled,
    };
    await gate.run({ caller, action, requestId: undefined, patience });

    cancelled.throwIfAborted();
    const session = guest.session as RelayedSession;
    await session.join(client, welcome(guest, session));
  }

  function refuse({ client, session }: Guest, error: unknown): void {
    session?.life.destroy();
    // It left, or spoke something else.
    if (error instanceof TransportError) return void client.destroy();
    if (!isOpaqueError(error)) log.error({ crash: describeCrash(error) }, "a database connection failed");
    dismiss(client, errorFor(isOpaqueError(error) ? error : CRASHED));
  }

  return {
    accept(client: Socket, caller: Caller): void {
      const holder = holderOf(caller);
      const fellows = byHolder.get(holder) ?? new Set();
      if (fellows.size >= 2 * MAX_CONNECTIONS) return void client.destroy();
      const guest = { client, cancelled: new LazyAbort() };
      byHolder.set(holder, fellows.add(guest));
      const closed = new Promise((resolve) =>
        client.once("close", () => resolve(guest.cancelled.abort(LEFT))),
      );
      const served = serve(guest, caller, fellows).catch((error: unknown) => refuse(guest, error));
      void Promise.all([closed, served]).then(() => {
        if (fellows.delete(guest) && fellows.size === 0) byHolder.delete(holder);
      });
    },
    close: relays.close,
    drain(): void {
      stopping.abort(STOPPING);
      for (const { client, cancelled, session } of [...byHolder.values()].flatMap((guests) => [...guests])) {
        cancelled.abort(STOPPING);
        session?.life.destroy(STOPPING);
        client.unref();
      }
    },
  };
}
