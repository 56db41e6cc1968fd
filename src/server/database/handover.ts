// Moves a connection from one thread to another, which Node does only between processes.
import { closeSync } from "node:fs";
import { Socket } from "node:net";
import { TLSSocket } from "node:tls";
import { duplicate, openSocketPair } from "../../host/pipe.js";
import { splice } from "../../http/serving.js";

const TAKEN = -1;

export interface Handed {
  /** Shared by both threads. Whichever takes the descriptor out of it has to close it. */
  readonly slot: Int32Array;
  /** What was read and not used. */
  readonly unread: Uint8Array | null;
}

const take = ({ slot }: Handed): number => Atomics.exchange(slot, 0, TAKEN);

/** Destroys a socket, and leaves its connection open for another thread. */
export function handOver(socket: Socket): Handed {
  // TLS to a proxy, a write under way and an ending are known only to this thread, which then stays in between.
  if (socket instanceof TLSSocket || socket.writableLength > 0 || !socket.writable) {
    const [near, far] = openSocketPair();
    splice(socket, near);
    return handOver(far);
  }
  const slot = new Int32Array(new SharedArrayBuffer(Int32Array.BYTES_PER_ELEMENT)).fill(duplicate(socket));
  const unread = socket.read();
  socket.destroy();
  return { slot, unread };
}

export function takeUp(handed: Handed): Socket {
  const socket = new Socket({ fd: take(handed) }).on("error", () => {});
  if (handed.unread) socket.unshift(handed.unread);
  return socket;
}

/** For when the other thread will take up nothing more. */
export function closeUnlessTaken(handed: Handed): void {
  const descriptor = take(handed);
  if (descriptor !== TAKEN) closeSync(descriptor);
}
