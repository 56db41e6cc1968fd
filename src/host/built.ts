import { createRequire } from "node:module";
import { join } from "node:path";

/** A path under dist/. It is found from the package's root, since the build decides which file this code ends up in. */
export const builtPath = (path: string): string =>
  join(createRequire(import.meta.url).resolve("opaque-broker/package.json"), "../dist", path);
