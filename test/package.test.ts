import { existsSync, readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import {
  evaluateWith,
  INSTALL_FLAGS,
  INSTALL_TIMEOUT_MS,
  ONE_PASS,
  repository,
  run,
} from "./package-support.ts";
import { tempDir } from "./support/temp.ts";

test("npm pack gives one tarball, which installs a command that evaluates a task", {
  timeout: INSTALL_TIMEOUT_MS,
}, async () => {
  const packed = tempDir();
  await run(repository, "npm", "pack", "--pack-destination", packed);
  const tarballs = readdirSync(packed);
  expect(tarballs).toEqual([expect.stringMatching(/^slotpool-.*\.tgz$/)]);

  const prefix = tempDir();
  const flags = [...INSTALL_FLAGS, "--global", "--prefix", prefix, "--ignore-scripts"];
  await run(packed, "npm", "install", ...flags, `./${tarballs[0]}`);

  expect(existsSync(join(prefix, "lib/node_modules/slotpool/dist/console/index.html"))).toBe(true);
  expect(await evaluateWith(join(prefix, "bin/slotpool"))).toMatchObject(ONE_PASS);
});
