// A thread starts from a built file, also under the tests, which run the rest of the broker from its source.
import { resolve } from "node:path";
import { type BuildOptions, build, type Metafile, type Plugin } from "esbuild";

const withQuickDescriptors: Plugin = {
  name: "quick-descriptors",
  setup: ({ onResolve }) =>
    onResolve({ filter: /^@bufbuild\/protobuf\/codegenv2$/ }, ({ importer }) =>
      importer.endsWith("_pb.ts") ? { path: resolve("scripts/quick-descriptors.ts") } : undefined,
    ),
};

/**
 * Packages are bundled, so that users install less and a start reads fewer files. Left out are those with native code,
 * and undici, which every Node program in an agent run would otherwise have to parse.
 */
export const BUNDLE = {
  outdir: "dist/bin",
  bundle: true,
  external: ["@photostructure/sqlite", "koffi", "sodium-native", "pg-native", "undici"],
  plugins: [withQuickDescriptors],
  mainFields: ["module", "main"],
  platform: "node",
  format: "esm",
  target: "node20.19",
  metafile: true,
  logLevel: "warning",
} as const satisfies BuildOptions;

/** A CommonJS package in an ES module needs this for Node's own modules. */
export const REQUIRE =
  'import { createRequire as __require_from } from "node:module";\nconst require = __require_from(import.meta.url);';

export async function buildThreads(): Promise<Metafile> {
  const entryPoints = {
    "ledger-thread": "src/ledger/thread.ts",
    "postgres-thread": "src/ledger/postgres/thread.ts",
    "policy-thread": "src/config/policy-thread.ts",
    "relay-thread": "src/server/database/relay-thread.ts",
  };
  return (await build({ ...BUNDLE, entryPoints, banner: { js: REQUIRE } })).metafile;
}

export default async function beforeTests(): Promise<void> {
  await buildThreads();
}
