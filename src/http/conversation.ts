// The transport for a protocol that is not HTTP, and that turns to TLS in its own time.
import type { Socket } from "node:net";
import type { Address } from "./address.js";
import { codeOf, connectTcp, secure, unreachable, type Way } from "./connect.js";
import { spendPermit } from "./permit.js";
import { type Exchange, TransportError } from "./transport.js";

export type { Socket };

/** `abandoned` fires if it fails or runs out of time, and never once it has succeeded. */
export type Talk<T> = (plain: Socket, abandoned: AbortSignal) => Promise<T>;

const KEEP_ALIVE_MS = 60_000;

/** Connects, and has `talk` open the conversation within `timeoutMs`. The connection stays only if that succeeds. */
export function converse<T>(address: Address, way: Way & { timeoutMs: number }, talk: Talk<T>): Exchange<T> {
  return async (permit) => {
    const lapsed = spendPermit(permit);
    const over = new AbortController();
    const giveUp = (): void => over.abort();
    const timer = setTimeout(giveUp, way.timeoutMs);
    lapsed.addEventListener("abort", giveUp);
    try {
      const plain = await connectTcp(address, way, over.signal);
      over.signal.addEventListener("abort", () => plain.destroy());
      plain.setKeepAlive(true, KEEP_ALIVE_MS).on("error", () => {});
      return await talk(plain, over.signal);
    } catch (error) {
      const isLate = over.signal.aborted;
      giveUp();
      throw isLate ? new TransportError("not_connected", "did not answer in time") : error;
    } finally {
      clearTimeout(timer);
      lapsed.removeEventListener("abort", giveUp);
    }
  };
}

/** Verifies the server, and gives the socket to use from then on. */
export function startTls(plain: Socket, host: string, way: Way, abandoned: AbortSignal): Promise<Socket> {
  return secure(plain, host, way, abandoned).catch((error: unknown) => {
    throw unreachable(`, as TLS failed or its certificate was refused${codeOf(error)}`);
  });
}
