// What Node calls a child's pipe is a socket, which Linux will not open by a name such as /dev/stderr.
import { Socket } from "node:net";
import koffi from "koffi";
import { descriptorOf } from "./descriptor.js";

const [F_SETFD, FD_CLOEXEC] = [2, 1];
const F_DUPFD_CLOEXEC = process.platform === "darwin" ? 67 : 1030;
const [AF_UNIX, SOCK_STREAM] = [1, 1];

const library = koffi.load(null);
const pipe = library.func("int pipe(void *)");
const socketpair = library.func("int socketpair(int, int, int, void *)");
const fcntl = library.func("int fcntl(int, int, ...)");

export interface Pipe {
  readonly ours: Socket;
  /** The descriptor to give the child, and then to close. */
  readonly theirs: number;
}

export function openPipe(direction: "to the child" | "from the child"): Pipe {
  const ends = new Int32Array(2);
  if (pipe(ends) !== 0) throw new Error(`No pipe could be made (errno ${koffi.errno()}).`);
  // Children are started on this thread only, so none can inherit an end before this.
  for (const end of ends) fcntl(end, F_SETFD, "int", FD_CLOEXEC);
  const writable = direction === "to the child";
  const [fd, theirs] = (writable ? ends.reverse() : ends) as unknown as [number, number];
  return { ours: new Socket({ fd, readable: !writable, writable }), theirs };
}

/** Two sockets, joined to each other. The first goes on sending after the second has ended its side. */
export function openSocketPair(): [Socket, Socket] {
  const ends = new Int32Array(2);
  if (socketpair(AF_UNIX, SOCK_STREAM, 0, ends) !== 0)
    throw new Error(`No sockets could be made (errno ${koffi.errno()}).`);
  for (const end of ends) fcntl(end, F_SETFD, "int", FD_CLOEXEC);
  return [new Socket({ fd: ends[0], allowHalfOpen: true }), new Socket({ fd: ends[1] })];
}

/** A second descriptor for a socket's connection, which stays open when the socket is destroyed. */
export function duplicate(socket: Socket): number {
  const copy: number = fcntl(descriptorOf(socket), F_DUPFD_CLOEXEC, "int", 0);
  if (copy < 0) throw new Error(`A socket could not be duplicated (errno ${koffi.errno()}).`);
  return copy;
}
