// Stops what a session is doing on the server. Each way takes a new connection.
import type { Talk } from "../../http/conversation.js";
import { type Entry, type Login, logIn, logOut, secured, untilReady } from "./login.js";
import { CANCEL_REQUEST, int32, message, strings, take } from "./wire.js";

/** The id of a login's process on the server, and then the secret that cancels its statements. */
export const keyOf = ({ greeting }: Login): Buffer | undefined =>
  greeting.find(({ type, body }) => type === "K" && body.length >= 8)?.body;

/** Asks the server to stop the statement that is running. It answers by closing the connection. */
export function cancel(entry: Entry, key: Buffer): Talk<void> {
  return async (plain, abandoned) => {
    const socket = await secured(entry, plain, abandoned);
    socket.write(message("", int32(CANCEL_REQUEST), key));
    await take(socket, 1).catch(() => {});
    socket.destroy();
  };
}

/** Ends the process of a login that has just been made, since a statement can catch a cancellation and go on. */
export function terminate(entry: Entry, key: Buffer): Talk<void> {
  const loggedInAt = performance.now();
  return async (plain, abandoned) => {
    // A role may end its own processes.
    const { socket } = await logIn({ ...entry, settings: new Map() }, plain, abandoned);
    // A younger process has only been given the same id. The two clocks may drift a little.
    const ageMs = Math.floor((performance.now() - loggedInAt) * 0.99);
    const sql = `SET LOCAL ROLE NONE; SET LOCAL search_path = pg_catalog;
      SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE pid = ${key.readInt32BE()}
      AND usename = session_user AND backend_start <= now() - interval '${ageMs} ms'`;
    socket.write(message("Q", strings([sql])));
    await untilReady(entry, socket);
    logOut(socket);
  };
}
