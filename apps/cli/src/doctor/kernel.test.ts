import { expect, test } from "vitest";
import { checkKernel } from "./kernel.ts";

const withInotify = (value: number) => async (name: string) =>
  name.includes("inotify") ? value : 1_000_000;

test("a limit that is too low for the slots comes with the command that raises it", async () => {
  expect(await checkKernel(8, withInotify(128))).toMatchObject([{ level: "ok" }]);
  const [finding, ...rest] = await checkKernel(300, withInotify(128));
  expect(rest).toEqual([]);
  expect(finding?.level).toBe("warning");
  const raised = Number(/max_user_instances=(\d+)$/.exec(finding?.message ?? "")?.[1]);
  expect(await checkKernel(300, withInotify(raised))).toMatchObject([{ level: "ok" }]);
});

test("says nothing of a kernel that it cannot read", async () => {
  expect(await checkKernel(8, async () => undefined)).toEqual([]);
});
