// The few system calls that Node does not offer. Only files of this folder call foreign code.
import { closeSync, openSync, readdirSync } from "node:fs";
import type { Socket } from "node:net";
import koffi from "koffi";
import { descriptorOf } from "./descriptor.js";

export interface Libc {
  /** The effective ids of the process that connected, as the kernel recorded them then. */
  peerCredentials(socket: Socket): { readonly uid: number; readonly gid: number } | undefined;
  /** The id of the process at the other end. 0 or undefined if it cannot be seen from here. */
  peerProcess(socket: Socket): number | undefined;
  /** The name of a user's account, if the system has one. */
  userName(uid: number): string | undefined;
  /** Locks an open file until the process closes it or dies. False if another holds it. */
  tryLock(descriptor: number): boolean;
  /** Takes a lock that others may share, and that makes their `tryLock` fail. */
  shareLock(descriptor: number): void;
  /** Keeps other processes of this user from tracing this one or reading its memory. */
  denyTracing(): boolean;
}

type Library = ReturnType<typeof koffi.load>;

/** Opens a path only to name it, on Linux. */
export const O_PATH = 0o10000000;

const [LOCK_SH, LOCK_EX_NB] = [1, 2 | 4];

/** Whole numbers as the arguments of a variadic function. */
const words = (...values: number[]): unknown[] => values.flatMap((value) => ["unsigned long", value]);

/** Reads a socket's option that is `count` 32-bit numbers long. */
function optionReader(library: Library) {
  const getsockopt = library.func("int getsockopt(int, int, int, void *, void *)");
  return (socket: Socket, level: number, name: number, count: number): Uint32Array | undefined => {
    const value = new Uint32Array(count);
    const length = Uint32Array.of(value.byteLength);
    return getsockopt(descriptorOf(socket), level, name, value, length) === 0 ? value : undefined;
  };
}

function linux(library: Library): Omit<Libc, "userName" | "tryLock" | "shareLock"> {
  const SOL_SOCKET = 1;
  const SO_PEERCRED = 17;
  const PR_SET_DUMPABLE = 4;
  const socketOption = optionReader(library);
  const prctl = library.func("int prctl(int, ...)");
  const ucredOf = (socket: Socket): Uint32Array | undefined =>
    socketOption(socket, SOL_SOCKET, SO_PEERCRED, 3);
  return {
    peerCredentials(socket) {
      const ucred = ucredOf(socket);
      return ucred && { uid: ucred[1] as number, gid: ucred[2] as number };
    },
    peerProcess: (socket) => ucredOf(socket)?.[0],
    denyTracing: (): boolean => prctl(PR_SET_DUMPABLE, ...words(0)) === 0,
  };
}

function darwin(library: Library): Omit<Libc, "userName" | "tryLock" | "shareLock"> {
  const PT_DENY_ATTACH = 31;
  const [SOL_LOCAL, LOCAL_PEERPID] = [0, 2];
  const getpeereid = library.func("int getpeereid(int, void *, void *)");
  const ptrace = library.func("int ptrace(int, int, void *, int)");
  return {
    peerCredentials(socket) {
      const [uid, gid] = [new Uint32Array(1), new Uint32Array(1)];
      if (getpeereid(descriptorOf(socket), uid, gid) !== 0) return undefined;
      return { uid: uid[0] as number, gid: gid[0] as number };
    },
    peerProcess: (socket) => optionReader(library)(socket, SOL_LOCAL, LOCAL_PEERPID, 1)?.[0],
    denyTracing: (): boolean => ptrace(PT_DENY_ATTACH, 0, null, 0) === 0,
  };
}

export function loadLibc(): Libc {
  const library = koffi.load(null);
  const flock = library.func("int flock(int, int)");
  const getpwuid = library.func("void *getpwuid(unsigned int)");
  return {
    userName(uid) {
      // The name is the first member of the entry, on every system.
      const entry = getpwuid(uid);
      return entry ? koffi.decode(entry, "const char *") : undefined;
    },
    ...(process.platform === "darwin" ? darwin(library) : linux(library)),
    tryLock: (descriptor: number): boolean => flock(descriptor, LOCK_EX_NB) === 0,
    shareLock: (descriptor: number): void => void flock(descriptor, LOCK_SH),
  };
}

/** The sockets of other processes that Landlock can shut: abstract ones from Linux 6.12, and all from 7.1. */
export type Shuttable = "none" | "abstract" | "all";

/** Linux only. */
export function loadConfiner() {
  const [CREATE_RULESET, ADD_RULE, RESTRICT_SELF] = [444, 445, 446];
  const [ASK_VERSION, PATH_BENEATH] = [1, 1];
  const [REFER, RESOLVE_UNIX, SCOPE_ABSTRACT] = [1n << 13n, 1n << 16n, 1n];
  const [FIONBIO, FIONCLEX, FIOCLEX] = [0x5421, 0x5450, 0x5451];
  const library = koffi.load(null);
  const syscall = library.func("int syscall(long, ...)");
  const ioctl = library.func("int ioctl(int, unsigned long, ...)");
  const execve = library.func("int execve(const char *, const char **, const char **)");
  const version: number = syscall(CREATE_RULESET, ...words(0, 0, ASK_VERSION));
  const shuttable: Shuttable = version >= 9 ? "all" : version >= 6 ? "abstract" : "none";

  function checked(result: number): number {
    if (result < 0) throw new Error(`Landlock failed with errno ${koffi.errno()}.`);
    return result;
  }

  function allow(ruleset: number, access: bigint, path: string): void {
    const directory = openSync(path, O_PATH);
    const rule = BigUint64Array.of(access, BigInt(directory));
    checked(syscall(ADD_RULE, ...words(ruleset, PATH_BENEATH), "void *", rule, ...words(0)));
    closeSync(directory);
  }

  return {
    shuttable,
    /**
     * Keeps this thread and what it starts from the `shuttable` sockets, but for their own and those under `open`.
     * With "all" they cannot mount anything either, so this has to follow bubblewrap.
     */
    shutSockets(open: string): void {
      if (shuttable === "none") return;
      const handled = BigUint64Array.of(shuttable === "all" ? REFER | RESOLVE_UNIX : 0n, 0n, SCOPE_ABSTRACT);
      const ruleset = checked(syscall(CREATE_RULESET, "void *", handled, ...words(handled.byteLength, 0)));
      if (shuttable === "all") {
        // A ruleset that handles any file access forbids moves between directories unless it allows them.
        allow(ruleset, REFER, "/");
        allow(ruleset, RESOLVE_UNIX, open);
      }
      checked(syscall(RESTRICT_SELF, ...words(ruleset, 0)));
      closeSync(ruleset);
    },
    /** Replaces this process with a program, which gets its three standard streams and no other descriptor. */
    execute(argv: readonly string[], variables: readonly string[]): never {
      for (const name of readdirSync("/proc/self/fd")) ioctl(Number(name), FIOCLEX, ...words(0));
      // Node may have made the streams non-blocking.
      for (const stream of [0, 1, 2]) {
        ioctl(stream, FIONCLEX, ...words(0));
        ioctl(stream, FIONBIO, "void *", Int32Array.of(0));
      }
      execve(argv[0], [...argv, null], [...variables, null]);
      throw new Error(`execve failed with errno ${koffi.errno()}.`);
    },
  };
}
