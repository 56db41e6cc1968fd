// Linux moves a thread towards whatever wakes it. Threads that one client wakes then queue on one processor.
import koffi from "koffi";

/** The size of the C library's cpu_set_t. */
const SET_BITS = 1024;

/** One of `of` parts of the processors that this process may use, counted from 0. */
export interface Share {
  readonly number: number;
  readonly of: number;
}

/** Keeps this thread to its share. That is only for speed, so nothing changes where the system does not allow it. */
export function keepTo(share: Share): void {
  if (process.platform !== "linux") return;
  const library = koffi.load(null);
  const [allowed, kept] = [new Uint8Array(SET_BITS / 8), new Uint8Array(SET_BITS / 8)];
  if (library.func("int sched_getaffinity(int, size_t, void *)")(0, allowed.length, allowed) !== 0) return;
  for (let bit = 0, seen = 0; bit < SET_BITS; bit++) {
    const [byte, mask] = [bit >> 3, 1 << (bit & 7)];
    if ((allowed[byte] as number) & mask && seen++ % share.of === share.number)
      kept[byte] = (kept[byte] as number) | mask;
  }
  library.func("int sched_setaffinity(int, size_t, void *)")(0, kept.length, kept);
}
