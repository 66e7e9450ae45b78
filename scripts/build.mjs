// Bundles the workspace into dist/cli.js. Third-party packages stay external.
import { mkdir, rename, writeFile } from "node:fs/promises";
import { dirname } from "node:path";
import { build } from "esbuild";
import { aliases, root } from "./workspace.mjs";

const { outputFiles } = await build({
  absWorkingDir: root,
  entryPoints: { cli: "apps/cli/src/main.ts" },
  outdir: "dist",
  bundle: true,
  platform: "node",
  format: "esm",
  target: "node20",
  packages: "external",
  alias: aliases,
  loader: { ".lua": "text", ".sh": "text", ".md": "text", ".yaml": "text" },
  banner: { js: "#!/usr/bin/env node" },
  write: false,
});

// Renamed into place, so that a command starting meanwhile never reads half a file.
for (const { path, contents } of outputFiles) {
  await mkdir(dirname(path), { recursive: true });
  await writeFile(`${path}.${process.pid}`, contents, { mode: 0o755 });
  await rename(`${path}.${process.pid}`, path);
}
