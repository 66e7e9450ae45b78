import { spawnSync } from "node:child_process";
import { rmSync } from "node:fs";
import { join } from "node:path";
import { root } from "../../scripts/workspace.mjs";

/** Builds dist/cli.js once, for the tests that run the command. */
export function setup(): void {
  const build = spawnSync(process.execPath, [join(root, "scripts/build.mjs")], {
    encoding: "utf8",
  });
  if (build.status === 0) return;

  // The other tests can still run, but these must not pass on an earlier build.
  rmSync(join(root, "dist/cli.js"), { force: true });
  const errors = build.stderr.split(/^.*node_modules.*esbuild.*$/m)[0];
  console.warn(`Warning: the build failed, so tests that run dist/cli.js will fail.\n${errors}`);
}
