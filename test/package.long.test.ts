import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { expect, test } from "vitest";
import {
  evaluateWith,
  INSTALL_FLAGS,
  INSTALL_TIMEOUT_MS,
  ONE_PASS,
  repository,
  run,
} from "./package-support.ts";
import { tempDir, writeTree } from "./support/temp.ts";

test("an install from a git URL builds a command that evaluates a task", {
  timeout: INSTALL_TIMEOUT_MS,
}, async () => {
  const project = writeTree(tempDir(), { "package.json": "{}" });
  await run(project, "npm", "install", ...INSTALL_FLAGS, `git+${pathToFileURL(repository)}`);

  expect(await evaluateWith(join(project, "node_modules/.bin/slotpool"))).toMatchObject(ONE_PASS);
});
