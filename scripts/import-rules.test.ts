import { spawnSync } from "node:child_process";
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { beforeAll, expect, test } from "vitest";
import { tempDir, writeTree } from "../test/support/temp.ts";
import { root } from "./workspace.mjs";

/** The importing file, what it imports, and the rule that this breaks, if any. */
const CASES: [string, string, string | undefined][] = [
  ["packages/store/src/a.ts", "../../../apps/runner/src/index.ts", "packages-never-import-apps"],
  ["apps/scheduler/src/a.ts", "../../runner/src/index.ts", "only-the-cli-imports-apps"],
  ["apps/cli/src/a.ts", "../../runner/src/index.ts", undefined],
  ["packages/protocol/src/a.ts", "node:fs/promises", "protocol-does-no-io"],
  ["packages/protocol/src/b.ts", "undici", "protocol-imports-only-zod"],
  ["packages/protocol/src/c.ts", "zod", undefined],
  ["packages/rollout/src/a.ts", "../../store/src/index.ts", "rollout-and-tasks-see-only-protocol"],
  ["packages/tasks/src/a.ts", "../../store/src/index.ts", "rollout-and-tasks-see-only-protocol"],
  ["packages/tasks/src/b.ts", "../../protocol/src/index.ts", undefined],
  ["apps/cli/src/b.ts", "dockerode", "dockerode-only-in-node"],
  ["packages/node/src/a.ts", "dockerode", undefined],
  ["apps/cli/src/c.ts", "../../../packages/node/src/a.ts", "other-packages-by-their-index"],
  ["apps/cli/src/cycle.ts", "./other-half.ts", "no-cycles"],
  ["apps/cli/src/d.ts", "../../../test/support.ts", "no-tests-in-source"],
  ["apps/cli/src/e.ts", "vitest", "only-runtime-dependencies"],
  ["apps/cli/src/f.ts", "./missing.ts", "no-unresolvable"],
  ["packages/tasks/src/a.test.ts", "dockerode", undefined],
];

let violations: { from: string; rule: { name: string } }[];

beforeAll(() => {
  const cwd = writeTree(tempDir(), {
    "apps/runner/src/index.ts": "",
    "apps/cli/src/other-half.ts": 'import "./cycle.ts";',
    "packages/protocol/src/index.ts": "",
    "packages/store/src/index.ts": "",
    "test/support.ts": "",
    ...Object.fromEntries(CASES.map(([file, target]) => [file, `import "${target}";`])),
  });
  symlinkSync(join(root, "node_modules"), join(cwd, "node_modules"));
  const options = ["--config", join(root, ".dependency-cruiser.cjs"), "--output-type", "json"];
  const cruise = spawnSync(
    join(root, "node_modules/.bin/depcruise"),
    [...options, "apps", "packages"],
    { cwd, encoding: "utf8", timeout: 170_000 },
  );
  expect(cruise.stderr).toBe("");
  violations = JSON.parse(cruise.stdout).summary.violations;
});

test.each(CASES)("%s importing %s breaks %s", (file, _target, rule) => {
  const broken = violations.filter(({ from }) => from === file).map((found) => found.rule.name);
  expect(broken).toEqual(rule ? [rule] : []);
});
