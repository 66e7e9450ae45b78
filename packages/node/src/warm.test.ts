import type { Prospect } from "@slotpool/protocol";
import { sandboxKeyOf } from "@slotpool/protocol";
import { expect, onTestFinished, test } from "vitest";
import { BASE_IMAGE, docker } from "../../../test/support/docker.ts";
import { buildOf, containersOf, openTestNode, run } from "../../../test/support/node.ts";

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
  const start = async (slot: number, spec = {}, tenant = "t") => {
    const place = { nodeId: node.id, nodeUrl: "", slot, fence: ++fence };
    const grant = {
      ...place,
      leaseId: `lease-${fence}`,
      tenant,
      resources: {},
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

test("a prospect with no count gets its image, and one that cannot start is not tried again at once", async () => {
  const { node, warmCount } = await openWarmNode({ slots: 2 });
  const build = await buildOf(`FROM ${BASE_IMAGE}\nLABEL ahead=${node.id}`);
  node.expect([prospectOf(1, { command: ["/absent"] }), { image: build, resources: {}, count: 0 }]);
  await expect.poll(() => node.state().images).toHaveLength(2);
  await expect.poll(warmCount).toBe(0);
  await expect.poll(() => containersOf(node.id)).toEqual([]);
  const filters = [`--filter=label=slotpool.node=${node.id}`, "--filter=event=create"];
  expect((await docker("events", "--since=2m", "--until=0s", ...filters)).split("\n")).toHaveLength(
    1,
  );
  await docker("rmi", await docker("images", "--quiet", `--filter=label=ahead=${node.id}`));
});
