// A thread that logs in on the connections that it is handed, and relays each until it is cut. It judges nothing.
import type { Socket } from "node:net";
import { type MessagePort, parentPort, workerData } from "node:worker_threads";
import { keepTo } from "../../host/processors.js";
import { type Entry, logIn } from "../../providers/database/login.js";
import { BROKEN, errorFor } from "./errors.js";
import { takeUp } from "./handover.js";
import { type Order, type Report, toFailure } from "./messages.js";
import { relay } from "./relay.js";

const CUT = new Error("The session was cut.");

const closing = (socket: Socket): Promise<unknown> =>
  socket.closed ? Promise.resolve() : new Promise((resolve) => socket.once("close", resolve));

function serve(port: MessagePort): void {
  const report = (what: Report): void => port.postMessage(what);
  const abandon = new AbortController();
  let farewell: Uint8Array = errorFor(BROKEN);
  let server: Socket | undefined;
  let serverClosed: Promise<void> | undefined;

  async function open(entry: Entry, plain: Socket): Promise<void> {
    server = plain;
    try {
      const { socket, ...login } = await logIn(entry, plain, abandon.signal);
      server = socket;
      report({ kind: "admitted", ...login });
    } catch (error) {
      plain.destroy();
      report({ kind: "failed", failure: toFailure(error) });
    }
    await closing(server);
    report({ kind: "closed", serverLeft: server.readableEnded });
  }

  async function join(client: Socket, welcome: Uint8Array): Promise<void> {
    client.write(welcome);
    relay(client, server as Socket, () => farewell);
    await Promise.all([closing(client), serverClosed]);
    port.close();
  }

  function cut(last: Uint8Array): void {
    farewell = last;
    abandon.abort();
    if (server) server.destroy(CUT);
    else port.close();
  }

  port.on("message", (order: Order) => {
    if (order.kind === "logIn") serverClosed = open(order.entry, takeUp(order.server));
    else if (order.kind === "join") void join(takeUp(order.client), order.welcome);
    else cut(order.farewell);
  });
}

keepTo(workerData);
(parentPort as MessagePort).on("message", serve).postMessage("started");
