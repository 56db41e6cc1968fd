// The main thread's hold on a session. A TLS connection cannot move between threads, so the relay's thread is handed
// the server's connection before the login, and the client's once the gate has let it in.
import type { Socket } from "node:net";
import { addAbortSignal, Readable } from "node:stream";
import { TLSSocket } from "node:tls";
import type { MessagePort } from "node:worker_threads";
import { duplicate, openSocketPair } from "../../host/pipe.js";
import { splice } from "../../http/serving.js";
import { TransportError } from "../../http/transport.js";
import type { Session } from "../../providers/database/handler.js";
import type { Entry } from "../../providers/database/login.js";
import { cutBy } from "./errors.js";
import { fromFailure, type Handed, type Order, type Report } from "./messages.js";
import { dismiss } from "./relay.js";

export interface RelayedSession extends Session {
  /** Gives the session its client, who is sent `welcome` first. Resolves when both sides have closed. */
  join(client: Socket, welcome: Buffer): Promise<unknown>;
}

/** Lets go of a socket, and leaves its connection open for another thread. */
function handOver(socket: Socket): Handed {
  // TLS to a proxy, a write under way and an ending are known only to this thread, which then stays in between.
  if (socket instanceof TLSSocket || socket.writableLength > 0 || !socket.writable) {
    const [near, far] = openSocketPair();
    splice(socket, near);
    return handOver(far);
  }
  const handed = { descriptor: duplicate(socket), unread: socket.read() };
  socket.destroy();
  return handed;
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
  const gone = new Promise<undefined>((resolve) => port.once("close", () => resolve(undefined)));
  const closed = Promise.race([reportOf("closed"), gone]);
  let isJoined = false;

  const life = new Readable({
    read(): void {},
    destroy(cause, done): void {
      order({ kind: "cut", farewell: cutBy(cause) });
      void closed.then(() => {
        server.destroy();
        if (!isJoined) port.close();
        done(cause);
      });
    },
  });
  life.on("error", () => {}).resume();
  // Where this thread stays in between, a break looks to the relay like an end.
  void closed.then((report) => (report?.serverLeft && !server.errored ? life.push(null) : life.destroy()));

  async function join(client: Socket, welcome: Buffer): Promise<unknown> {
    if (life.destroyed) return dismiss(client, cutBy(life.errored));
    order({ kind: "join", client: handOver(client), welcome });
    isJoined = true;
    return gone;
  }

  return new Promise<RelayedSession>((resolve, reject) => {
    addAbortSignal(abandoned, life).once("close", () =>
      reject(new TransportError("lost", "closed the connection")),
    );
    void reportOf("failed").then(({ failure }) => reject(fromFailure(failure)));
    void reportOf("admitted").then(({ greeting, isBound }) =>
      resolve({
        life,
        join,
        isBound,
        greeting: greeting.map(({ type, body }) => ({ type, body: Buffer.from(body) })),
      }),
    );
    order({ kind: "logIn", entry, server: handOver(server) });
  });
}
