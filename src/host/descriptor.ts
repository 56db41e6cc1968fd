import type { Server, Socket } from "node:net";

/** Node keeps a socket's descriptor in an internal field. If that ever moves, every peer is refused. */
export function descriptorOf(socket: Socket | Server): number {
  return (socket as { _handle?: { fd?: number } })._handle?.fd ?? -1;
}
