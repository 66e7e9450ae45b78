// Tasks come from strangers.
import { symlinkSync } from "node:fs";
import { join } from "node:path";
import fc from "fast-check";
import { expect, test } from "vitest";
import { stringify } from "yaml";
import { damaged, EXCESSIVE_YAML } from "../../../test/rewards/bad-text.ts";
import {
  HARBOR_TASK,
  packOne,
  refusal,
  SHORT_TASK,
  TERMINAL_BENCH_TASK,
  taskFolder,
} from "../../../test/support/tasks.ts";
import { tempDir, writeTree } from "../../../test/support/temp.ts";
import { loadDataset } from "./dataset.ts";
import { readShortForm } from "./formats/short-form.ts";

const SEEDED = { seed: 5, numRuns: Number(process.env.SLOTPOOL_PROPERTY_RUNS ?? 150) };

const TOML = `artifacts = ["/a", { source = "b", destination = "c", exclude = ["*.o"] }]
[agent]
timeout_sec = 5
network_mode = "allowlist"
allowed_hosts = ["a.example"]
[verifier]
env = { A = "\${A}" }
collect = [{ command = "true", user = 0 }]
[verifier.environment]
memory = "1G"
`;
const COMPOSE = `x-a: &a { working_dir: /app }
services:
  client:
    <<: *a
    build: { context: ., args: [A=b] }
    command: sh -c "sleep \${NAP:-9}"
    environment: [A, B=c]
    cap_add: [SYS_PTRACE]
    devices: [/dev/fuse]
    volumes: ["/srv:/srv:ro", { source: /a, target: /b }]
`;

test.each([
  ["task.toml", TOML, HARBOR_TASK],
  ["docker-compose.yaml", COMPOSE, TERMINAL_BENCH_TASK],
  ["task.yaml", "instruction: Do it.\nmax_test_timeout_sec: 5\ntags: [a]\n", TERMINAL_BENCH_TASK],
  ["brief.yaml", `${SHORT_TASK}name: a\nsetup: |\n  true\n`, {}],
])("a damaged %s gives a task, or a refusal that names its folder", async (file, text, files) => {
  const folder = taskFolder({ ...files, [file]: text });
  await packOne(folder);
  const property = fc.asyncProperty(damaged(text), async (changed) => {
    await packOne(writeTree(folder, { [file]: changed })).catch((error) => {
      expect(error.code).toMatch(/^(invalid|unsupported)_task$/);
      expect(error.message).toContain(folder);
      // What a reader throws by accident is wrapped in these words.
      expect(error.message).not.toMatch(/cannot be read \(\w+Error|TypeError|RangeError/);
    });
  });
  await fc.assert(property, SEEDED);
});

test("a short form's text arrives unchanged", () => {
  const property = fc.property(fc.string({ unit: "grapheme" }), (expected) => {
    const text = stringify({ description: "a", run_tests: "b", expected_output: expected });
    expect(readShortForm(text, "a.yaml").verifier).toMatchObject({ expected });
  });
  fc.assert(property, SEEDED);
});

test.each(EXCESSIVE_YAML)("YAML with %s is refused by its limit", async (_what, text, limit) => {
  await expect(
    packOne(taskFolder({ ...TERMINAL_BENCH_TASK, "task.yaml": text })),
  ).rejects.toMatchObject(refusal("invalid_task", limit));
});

test("TOML that is nested too deep is refused by its limit", async () => {
  const text = `metadata = ${"[".repeat(100)}${"]".repeat(100)}`;
  await expect(packOne(taskFolder({ ...HARBOR_TASK, "task.toml": text }))).rejects.toMatchObject(
    refusal("invalid_task", "limit of 64 levels"),
  );
});

test.each(["tests", "solution", "environment"])("%s/ may not be a link out", async (name) => {
  const outside = writeTree(tempDir(), { "test.sh": "", "solve.sh": "", Dockerfile: "" });
  const files = Object.entries(HARBOR_TASK).filter(([file]) => !file.startsWith(name));
  const folder = taskFolder(Object.fromEntries(files));
  symlinkSync(outside, join(folder, name));
  await expect(packOne(folder)).rejects.toMatchObject(refusal("invalid_task", "leads out"));
});

test("a filter that is a link cannot quote the submitter's file", async () => {
  const outside = writeTree(tempDir(), { secret: "a\ns3cret" });
  const dataset = writeTree(tempDir(), { "a.yaml": SHORT_TASK });
  symlinkSync(join(outside, "secret"), join(dataset, "task_filter.txt"));
  await expect(loadDataset(dataset)).rejects.toMatchObject(refusal("invalid_task", "leads out"));
});
