// scripts/check-deploy covers the image, the Compose stack and the Kubernetes manifests.
import { spawnSync } from "node:child_process";
import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { parse } from "yaml";
import { root } from "../../scripts/workspace.mjs";

const read = (path: string) => readFileSync(join(root, path), "utf8");
const run = (program: string, ...args: string[]) =>
  spawnSync(program, args, { cwd: join(root, "deploy"), encoding: "utf8" });

test("promtool passes the rules, and their unit tests", () => {
  expect(run("promtool", "check", "rules", "prometheus/alerts.yml")).toMatchObject({ status: 0 });
  expect(run("promtool", "test", "rules", "prometheus/alerts.test.yml")).toMatchObject({
    status: 0,
  });
});

test("each alert has a unit test, and links to its entry in the runbook", () => {
  const [{ rules }] = parse(read("deploy/prometheus/alerts.yml")).groups;
  for (const { alert, annotations } of rules) {
    expect(annotations.runbook_url).toBe(
      `{{ $externalLabels.docs }}/operations.md#${alert.toLowerCase()}`,
    );
    expect(read("docs/operations.md")).toContain(`\n### ${alert}\n`);
    expect(read("deploy/prometheus/alerts.test.yml")).toContain(`alertname: ${alert}\n`);
  }
});

test("systemd accepts the units", () => {
  const units = readdirSync(join(root, "deploy/systemd")).map((name) => `systemd/${name}`);
  const { status, stderr } = run("systemd-analyze", "verify", ...units);
  // An unknown setting only gets a warning.
  expect(stderr).not.toContain("slotpool");
  expect(status).toBe(0);
});
