// Carries a session's bytes both ways. Rules on statements would go between the client and the server here.
import type { Socket } from "node:net";
import { readEach, writeAtOnce } from "../../host/socket-bytes.js";
import { HEAD_BYTES } from "../../providers/database/wire.js";

/** How long a client gets to read what is left for it. */
const FAREWELL_MS = 30_000;

/** Follows the lengths in a stream of messages. Told each piece, it says whether that ended with a whole message. */
function framing(): (piece: Buffer, size: number) => boolean {
  let [headSeen, length, bodyLeft] = [0, 0, 0];
  return (piece, size) => {
    let at = bodyLeft;
    while (at < size) {
      length = headSeen === 0 ? 0 : length * 256 + (piece[at] as number);
      at++;
      headSeen = (headSeen + 1) % HEAD_BYTES;
      if (headSeen === 0) at += Math.max(length - 4, 0);
    }
    bodyLeft = at - size;
    return bodyLeft === 0 && headSeen === 0;
  };
}

/** Closes a client's connection once it has taken `last`. */
export function dismiss(client: Socket, last: Uint8Array = Buffer.alloc(0)): void {
  if (!client.writable) return void client.destroy();
  client.setTimeout(FAREWELL_MS, () => client.destroy()).end(last, () => client.destroy());
}

/** A stream keeps what it is given. Latin-1 holds any byte, and is the cheapest copy. False means wait for `drain`. */
const queue = (to: Socket, piece: Buffer, start: number, end: number): boolean =>
  start === end || to.write(piece.toString("latin1", start, end), "latin1");

/**
 * Lasts until the server's side has closed. A client that leaves does not end that: the server finishes what it was
 * sent, and can be stopped until it has. `farewell` gives the message for a connection that is cut or breaks.
 */
export function relay(client: Socket, server: Socket, farewell: () => Uint8Array): void {
  const endsWhole = framing();
  let isBetweenMessages = true;
  server.on("drain", () => client.resume());
  client.on("drain", () => server.resume());
  client.once("close", () => server.end().resume());
  readEach(client, (piece, size) => !server.writable || queue(server, piece, 0, size));
  readEach(server, (piece, size) => {
    isBetweenMessages = endsWhole(piece, size);
    return !client.writable || queue(client, piece, writeAtOnce(client, piece, size), size);
  });
  // In the middle of a row, the client would take the error for data.
  const close = (): void => dismiss(client, server.errored && isBetweenMessages ? farewell() : undefined);
  if (server.closed) close();
  else server.once("close", close);
}
