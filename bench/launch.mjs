// Bundles main.ts and every *.program.ts file, since Node 20 runs no TypeScript, then runs main.ts.
import { mkdirSync, mkdtempSync, readdirSync, rmSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { build } from "esbuild";
import { aliases, root } from "../scripts/workspace.mjs";

const source = join(root, "bench");
const programs = readdirSync(source, { recursive: true }).filter((path) =>
  path.endsWith(".program.ts"),
);

// In the checkout, where it finds the packages.
mkdirSync(join(root, ".cache"), { recursive: true });
const outdir = mkdtempSync(join(root, ".cache/bench-"));
process.on("exit", () => rmSync(outdir, { recursive: true, force: true }));
await build({
  entryPoints: ["main.ts", ...programs].map((path) => join(source, path)),
  outbase: source,
  outdir,
  outExtension: { ".js": ".mjs" },
  bundle: true,
  platform: "node",
  format: "esm",
  target: "node20",
  packages: "external",
  alias: aliases,
  loader: { ".lua": "text", ".sh": "text", ".md": "text", ".yaml": "text" },
});
await import(pathToFileURL(join(outdir, "main.mjs")).href);
