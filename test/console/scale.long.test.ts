import { expect, onTestFinished, test } from "vitest";
import { clientOf, harborTask, submit } from "../support/farm.ts";
import { startPool } from "../support/pool.ts";
import { openPage, screenshot, textOf } from "./browser.ts";

const MAX_ELEMENTS = 5000;
const timeout = 900_000;

test("draws one page of 1,000 nodes, and of 20,000 rollouts", { timeout }, async () => {
  const pool = await startPool({ slots: 1 });
  onTestFinished(async () => void (await pool.stop()));
  const client = clientOf(pool.url);
  await client.drainNode(pool.nodeId);
  const page = await openPage(pool.url);
  const elements = () => page.locator("main *").count();

  const config = { agent: { kind: "oracle" } };
  const tasks = Array.from({ length: 100 }, () => harborTask("true"));
  const runId = await submit(client, tasks, { config, secrets: {}, rollouts: 200 });
  await client.cancelRun(runId);
  await expect.poll(() => client.runStatus(runId), { timeout }).toMatchObject({ recorded: 20_000 });
  await page.goto(`${pool.url}/#/runs/${runId}`);
  await expect.poll(textOf(page), { timeout }).toContain("20,000 rollouts without a reward");
  await page.getByRole("button", { name: "Next" }).click();
  await expect.poll(textOf(page)).toContain("26–50 of 400");
  expect(await elements()).toBeLessThan(MAX_ELEMENTS);
  await screenshot(page, "large-run");

  const host = { cpus: 64, memoryMiB: 262_144, cpuOvercommit: 1, memoryOvercommit: 1 };
  for (let at = 1; at < 1000; at++) {
    await client.reportNode({
      nodeId: `simulated-${at}`,
      url: pool.url,
      capacity: { ...host, slots: 100, architecture: "amd64" },
      problem: null,
      holdings: [],
      startsInFlight: 0,
    });
  }
  await page.getByRole("link", { name: "Pool" }).click();
  await expect.poll(textOf(page)).toContain("1–25 of 1,000");
  expect(await elements()).toBeLessThan(MAX_ELEMENTS);
  await screenshot(page, "large-pool");
  await page.getByLabel("Find a node").fill("simulated-777");
  await expect.poll(() => page.locator("button.opens").allInnerTexts()).toEqual(["simulated-777"]);
});
