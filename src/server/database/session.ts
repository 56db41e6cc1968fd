// The main thread's hold on a session. A TLS connection cannot move between threads, so the relay's thread is handed
// the server's connection before the login, and the client's once the gate has let it in.
import type { Socket } from "node:net";
import { addAbortSignal, Readable } from "node:stream";
import type { MessagePort } from "node:worker_threads";
import { TransportError } from "../../http/transport.js";
import type { Session } from "../../providers/database/handler.js";
import type { Entry } from "../../providers/database/login.js";
import { cutBy } from "./errors.js";
import { closeUnlessTaken, type Handed, handOver } from "./handover.js";
import { fromFailure, type Order, type Report } from "./messages.js";
import { dismiss } from "./relay.js";

export interface RelayedSession extends Session {
  /** Gives the session its client, who is sent `welcome` first. Resolves when both sides have closed. */
  join(client: Socket, welcome: Buffer): Promise<unknown>;
}

/** Has the thread at `port` log in on `server`. */
export function startSession(
  port: MessagePort,
  entry: Entry,
  server: Socket,
  abandoned: AbortSignal,
): Promise<RelayedSession> {
  const order = (what: Order): void => port.postMessage(what);
  const reportOf = <Kind extends Report["kind"]>(kind: Kind): Promise<Report & { kind: Kind }> =>
    new Promise((resolve) => port.on("message", (report) => report.kind === kind && resolve(report)));
  const portClosed = new Promise<undefined>((resolve) => port.once("close", () => resolve(undefined)));
  const serverClosed = Promise.race([reportOf("closed"), portClosed]);
  let isJoined = false;

  function hand(socket: Socket): Handed {
    const handed = handOver(socket);
    void portClosed.then(() => closeUnlessTaken(handed));
    return handed;
  }

  const life = new Readable({
    read(): void {},
    destroy(cause, done): void {
      order({ kind: "cut", farewell: cutBy(cause) });
      void serverClosed.then(() => {
        server.destroy();
        if (!isJoined) port.close();
        done(cause);
      });
    },
  });
  life.on("error", () => {}).resume();
  // `server` outlives the handover only behind an https proxy. There its breaking looks to the relay like an end.
  void serverClosed.then((report) =>
    report?.serverLeft && !server.errored ? life.push(null) : life.destroy(),
  );

  async function join(client: Socket, welcome: Buffer): Promise<unknown> {
    if (life.destroyed) return dismiss(client, cutBy(life.errored));
    order({ kind: "join", client: hand(client), welcome });
    isJoined = true;
    return portClosed;
  }

  return new Promise<RelayedSession>((resolve, reject) => {
    life.once("close", () => reject(new TransportError("lost", "closed the connection")));
    void reportOf("failed").then(({ failure }) => reject(fromFailure(failure)));
    void reportOf("admitted").then(({ greeting, isBound }) => {
      const messages = greeting.map(({ type, body }) => ({ type, body: Buffer.from(body) }));
      resolve({ life, join, isBound, greeting: messages });
    });
    addAbortSignal(abandoned, life);
    if (!life.destroyed) order({ kind: "logIn", entry, server: hand(server) });
  });
}
