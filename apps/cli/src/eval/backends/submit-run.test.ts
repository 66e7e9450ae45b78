import { expect, test } from "vitest";
import { report, runOf } from "../../../../../test/support/attempts.ts";
import { startRig } from "../../../../../test/support/scheduler.ts";
import { submitRun } from "./submit-run.ts";

test("a run that finds the line full says so, and is submitted when there is room", async () => {
  const rig = await startRig(undefined, { maxWaiting: 50 });
  await report(rig);
  await rig.client.submitRun("first", runOf(50));
  const said: string[] = [];
  const progress = { say: (line: string) => said.push(line) };
  const scheduler = { url: rig.url, apiKey: rig.client.apiKey };
  const session = { progress, signal: new AbortController().signal };
  const second = submitRun(scheduler, "second", runOf(50), session as never);
  await expect.poll(() => said).toEqual([expect.stringContaining("--max-waiting")]);
  await rig.client.cancelRun("first");
  expect(await second).toMatchObject({ id: "second", total: 50 });
});
