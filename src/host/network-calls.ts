// System calls on another network namespace, by way of a socket that was made in it. Linux allows them to the user
// who made the namespace, from outside it.
import { closeSync } from "node:fs";
import type { Server } from "node:net";
import koffi from "koffi";
import { descriptorOf } from "./descriptor.js";

const [SIOCGSKNS, NS_GET_USERNS, SIOCSIFADDR, AF_INET] = [0x894c, 0xb701, 0x8916, 2];

function ioctl(descriptor: number, request: number, argument: Buffer | null = null): number {
  const call = koffi.load(null).func("int ioctl(int, unsigned long, ...)");
  const result: number = call(descriptor, request, "void *", argument);
  if (result < 0) throw new Error(`ioctl failed with errno ${koffi.errno()}.`);
  return result;
}

/** Opens a socket's network namespace, and the user namespace that owns it. */
export function namespacesOf(socket: Server): [user: number, network: number] {
  const network = ioctl(descriptorOf(socket), SIOCGSKNS);
  try {
    return [ioctl(network, NS_GET_USERNS), network];
  } catch (error) {
    closeSync(network);
    throw error;
  }
}

/** Gives IPv4 addresses to the loopback device of a socket's network. */
export function addToLoopback(socket: Server, addresses: readonly string[]): void {
  for (const [n, address] of addresses.entries()) {
    // A struct ifreq: a name of 16 bytes, then a sockaddr_in.
    const request = Buffer.alloc(40);
    request.write(`lo:${n}`);
    request.writeUInt16LE(AF_INET, 16);
    request.set(address.split(".").map(Number), 20);
    ioctl(descriptorOf(socket), SIOCSIFADDR, request);
  }
}
