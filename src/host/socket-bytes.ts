// For a connection of many small messages, where a stream's bookkeeping costs more than moving the bytes.
import type { Socket } from "node:net";
import koffi from "koffi";
import { descriptorOf } from "./descriptor.js";

const BUFFER_BYTES = 64 * 1024;

const send = koffi.load(null).func("intptr_t send(int, void *, size_t, int)");

/** Gets the first `size` of some bytes, which are overwritten when it returns. False pauses the socket until `resume`. */
export type Reader = (bytes: Buffer, size: number) => boolean;

function internalField(socket: Socket, name: string): symbol {
  const field = Object.getOwnPropertySymbols(socket).find(({ description }) => description === name);
  if (!field) throw new Error(`This version of Node has no ${name} in a socket.`);
  return field;
}

/**
 * Gives `read` all that a socket holds and receives, through one buffer. That is Node's `onread` option, which neither
 * an accepted socket nor one that turns to TLS can be given. So this sets what that option sets.
 */
export function readEach(socket: Socket, read: Reader): void {
  if (socket.destroyed) return;
  const held: Buffer | null = socket.read();
  if (held) read(held, held.length);
  const buffer = Buffer.allocUnsafeSlow(BUFFER_BYTES);
  Object.assign(socket, {
    [internalField(socket, "kBuffer")]: buffer,
    [internalField(socket, "kBufferCb")]: (size: number) => read(buffer, size),
  });
  (socket as unknown as { _handle: { useUserBuffer(buffer: Buffer): void } })._handle.useUserBuffer(buffer);
  socket.resume();
}

/** For a socket without TLS: hands the kernel what it takes at once, and tells how much. Its stream gets the rest. */
export function writeAtOnce(socket: Socket, bytes: Buffer, size: number): number {
  if (socket.writableLength > 0) return 0;
  // If it is full or broken, the stream knows what to do about either.
  return Math.max(send(descriptorOf(socket), bytes, size, 0), 0);
}
