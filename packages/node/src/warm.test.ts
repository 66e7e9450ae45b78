import { availableParallelism, totalmem } from "node:os";
import type { Prospect } from "@slotpool/protocol";
import { imageKeyOf, SlotpoolError, sandboxKeyOf } from "@slotpool/protocol";
import { expect, onTestFinished, test, vi } from "vitest";
import { BASE_IMAGE, docker } from "../../../test/support/docker.ts";
import {
  buildOf,
  containerOf,
  containersOf,
  openTestNode,
  run,
} from "../../../test/support/node.ts";
import { abortable } from "./util/waits.ts";
import { WarmPool } from "./warm.ts";

const image = { kind: "pull", reference: BASE_IMAGE } as const;
const prospectOf = (count: number, sandbox = {}): Prospect => ({
  image,
  sandbox,
  resources: {},
  count,
});

/** Grants are made here, since a LocalPool would replace the prospects with those of its line. */
async function openWarmNode(options) {
  const { node, close } = await openTestNode(options);
  onTestFinished(close);
  const wasWarm: boolean[] = [];
  node.events.on("start", (start) => wasWarm.push(start.wasWarm));
  let fence = 0;
  const start = async (slot: number, spec = {}, tenant = "t", resources = {}) => {
    const place = { nodeId: node.id, nodeUrl: "", slot, fence: ++fence };
    const grant = {
      ...place,
      leaseId: `lease-${fence}`,
      tenant,
      resources,
      maxLifeMs: 3_600_000,
    };
    return (await node.slot(grant)).start({ image: BASE_IMAGE, ...spec });
  };
  const warmCount = () => (node.state().warm ?? []).reduce((sum, { count }) => sum + count, 0);
  return { node, start, wasWarm, warmCount };
}

test("a warm sandbox goes once to a start with its very spec, and away when it is not wanted", async () => {
  const { node, start, wasWarm, warmCount } = await openWarmNode({ slots: 4 });
  const spec = { env: { SECRET: "a's" } };
  node.expect([prospectOf(1, spec)]);
  await expect
    .poll(() => node.state().warm)
    .toEqual([{ key: sandboxKeyOf(prospectOf(1, spec)), count: 1 }]);

  const stranger = await start(0, {}, "b");
  expect((await run(stranger, "printenv SECRET")).exitCode).toBe(1);
  const owner = await start(0, spec, "a");
  expect((await run(owner, "touch /used; printenv SECRET")).stdout).toBe("a's\n");
  expect(node.tenantOf(owner.id)).toBe("a");
  const next = await start(0, spec, "a");
  expect((await run(next, "test -e /used")).exitCode).toBe(1);
  expect(wasWarm).toEqual([false, true, false]);
  expect((await owner.ended).cause).toBe("lease_ended");

  node.expect([prospectOf(1)]);
  await expect.poll(warmCount).toBe(1);
  node.expect([]);
  await expect.poll(warmCount).toBe(0);
  await expect.poll(() => containersOf(node.id)).toHaveLength(1);
});

test("warm sandboxes stay within the node's slots, and give way to real demand", async () => {
  const { node, start, wasWarm, warmCount } = await openWarmNode({ slots: 2 });
  node.expect([prospectOf(5)]);
  await expect.poll(() => containersOf(node.id)).toHaveLength(2);
  expect(warmCount()).toBe(2);
  const renewing = setInterval(() => node.expect([prospectOf(5)]), 500);
  onTestFinished(() => clearInterval(renewing));
  await start(0, { workdir: "/other" });
  expect([warmCount(), (await containersOf(node.id)).length]).toEqual([1, 2]);
  await start(1);
  expect([wasWarm, warmCount(), (await containersOf(node.id)).length]).toEqual([
    [false, true],
    0,
    2,
  ]);
});

test("spare slots keep sandboxes warm on a full node, which still runs no more than fits", async () => {
  const memoryMiB = 256;
  const memoryOvercommit = (1.5 * memoryMiB * 2 ** 20) / totalmem();
  const settings = { slots: 2, spareSlots: 1, warmSlots: 1, memoryOvercommit };
  const { node, start, wasWarm, warmCount } = await openWarmNode(settings);
  const first = await start(0, {}, "t", { memoryMiB });
  const wanted = { ...prospectOf(5), resources: { memoryMiB } };
  node.expect([wanted]);
  await expect.poll(() => containersOf(node.id)).toHaveLength(2);
  expect([warmCount(), node.state().capacity.slots]).toEqual([1, 2]);

  const tooMany = start(1, {}, "t", { memoryMiB });
  await expect.poll(() => node.state().startsInFlight).toBe(1);
  expect((await run(first, "true")).exitCode).toBe(0);
  expect([wasWarm, warmCount()]).toEqual([[false], 1]);
  await node.endLease("lease-2");
  await expect(tooMany).rejects.toMatchObject({ code: "lease_ended" });

  await first.stop();
  await start(0, {}, "t", { memoryMiB });
  await expect.poll(warmCount).toBe(1);
  await start(0, { workdir: "/other" }, "t", { memoryMiB });
  expect(wasWarm).toEqual([false, true, false]);
  expect([warmCount(), (await containersOf(node.id)).length]).toEqual([1, 2]);
});

test("a warm sandbox that is taken moves to the core that has come free", async () => {
  const { node, start, wasWarm } = await openWarmNode({ slots: 2, spareSlots: 1 });
  // Half of the cores each, or as near as that goes.
  const resources = { cpus: Math.floor(availableParallelism() / 2) };
  const coresOf = async (sandbox) => (await run(sandbox, "taskset -cp $$ | cut -d: -f2")).stdout;
  const first = await start(0, {}, "t", resources);
  await start(1, {}, "t", resources);
  node.expect([{ ...prospectOf(1), resources }]);
  await expect.poll(() => containersOf(node.id)).toHaveLength(3);
  const next = await start(1, {}, "t", resources);
  expect(wasWarm).toEqual([false, false, true]);
  expect(await coresOf(next)).not.toBe(await coresOf(first));
  const limitsOf = async (sandbox) =>
    docker(
      "inspect",
      "-f",
      "{{.HostConfig.Memory}} {{.HostConfig.NanoCpus}}",
      await containerOf(sandbox),
    );
  expect(await limitsOf(next)).toBe(await limitsOf(first));
});

test("a prospect with no count gets its image, and one that cannot start is not tried again at once", async () => {
  const { node, warmCount } = await openWarmNode({ slots: 2 });
  const build = await buildOf(`FROM ${BASE_IMAGE}\nLABEL ahead=${node.id}`);
  node.expect([
    prospectOf(1, { workdir: "/etc/passwd/x" }),
    { image: build, resources: {}, count: 0 },
  ]);
  await expect.poll(() => node.state().images).toHaveLength(2);
  await expect.poll(warmCount).toBe(0);
  await expect.poll(() => containersOf(node.id)).toEqual([]);
  const filters = [`--filter=label=slotpool.node=${node.id}`, "--filter=event=create"];
  expect((await docker("events", "--since=2m", "--until=0s", ...filters)).split("\n")).toHaveLength(
    1,
  );
  await docker("rmi", await docker("images", "--quiet", `--filter=label=ahead=${node.id}`));
});

test("nothing is warmed that would run a command or an entrypoint before its holder comes", async () => {
  const { node } = await openWarmNode({ slots: 4 });
  const build = await buildOf(`FROM ${BASE_IMAGE}\nLABEL entry=${node.id}\nENTRYPOINT ["env"]`);
  const running = [
    prospectOf(1, { command: ["sleep", "900"] }),
    { ...prospectOf(1), image: build },
  ];
  node.expect(running);
  await expect.poll(() => node.state().images).toHaveLength(2);
  node.expect([...running, prospectOf(1)]);
  await expect.poll(() => containersOf(node.id)).not.toEqual([]);
  expect(node.state().warm).toEqual([{ key: sandboxKeyOf(prospectOf(1)), count: 1 }]);
  await docker("rmi", await docker("images", "--quiet", `--filter=label=entry=${node.id}`));
});

test("a LocalPool has announced images prepared", async () => {
  const { node, pool, close } = await openTestNode({ slots: 1 });
  onTestFinished(close);
  await pool.announce("next", { prospects: [prospectOf(1)] });
  await expect.poll(() => node.state().images).toEqual([imageKeyOf(image)]);
});

test("work on an image stops once it has long left the list, and a broken build is not repeated", async () => {
  vi.useFakeTimers({ toFake: ["setInterval", "clearInterval", "Date", "performance"] });
  onTestFinished(() => void vi.useRealTimers());
  const signals = { slow: [], broken: [] };
  const prepare = ({ reference }, { signal }) => {
    signals[reference].push(signal);
    return reference === "slow"
      ? abortable(new Promise(() => {}), signal)
      : Promise.reject(new SlotpoolError("image_build_failed", "It broke."));
  };
  const warm = new WarmPool({ images: { prepare, held: () => [] } } as never);
  onTestFinished(() => warm.close());
  const list = async (seconds: number, ...names: string[]) => {
    for (let left = seconds; left > 0; left -= 10) {
      warm.expect(names.map((reference) => ({ ...prospectOf(0), image: { ...image, reference } })));
      await vi.advanceTimersByTimeAsync(10_000);
    }
  };
  await list(60, "slow", "broken");
  await list(20, "broken");
  expect(signals.slow).toMatchObject([{ aborted: false }]);
  await list(20, "broken");
  expect(signals.slow).toMatchObject([{ aborted: true }]);
  expect(signals.broken).toHaveLength(1);
});
