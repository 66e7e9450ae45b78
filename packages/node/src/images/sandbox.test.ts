import { randomUUID } from "node:crypto";
import type { Slot } from "@slotpool/protocol";
import { expect, onTestFinished, test } from "vitest";
import { BASE_IMAGE, docker } from "../../../../test/support/docker.ts";
import { buildOf, containerOf, nodeForTest, run } from "../../../../test/support/node.ts";

test("a sandbox keeps its image's user, folder, variables and entrypoint, and leaves no volume", async () => {
  const steps = [
    "ARG GREETING",
    "COPY --chmod=755 entry.sh /entry.sh",
    "ENV SAID=$GREETING",
    "VOLUME /data",
    "WORKDIR /srv/app",
    "USER nobody",
    'ENTRYPOINT ["/entry.sh"]',
  ];
  const entry = { name: "entry.sh", content: '#!/bin/sh\ntouch /logs/agent/entered\nexec "$@"\n' };
  const dockerfile = [`FROM ${BASE_IMAGE}`, `ENV UNIQUE=${randomUUID()}`, ...steps].join("\n");
  const spec = { ...(await buildOf(dockerfile, [entry])), args: { GREETING: "hello" } };
  const slot = (await (await nodeForTest()).pool.acquire({})).slots[0] as Slot;
  const { id } = await slot.prepareImage(spec, { timeoutMs: 170_000 });
  onTestFinished(async () => void (await docker("rmi", "--force", id)));
  const sandbox = await slot.start({ image: id });
  expect(sandbox.workdir).toBe("/srv/app");
  await expect
    .poll(async () => (await run(sandbox, "echo $(id -un) $PWD $SAID $(ls /logs/agent)")).stdout)
    .toBe("nobody /srv/app hello entered\n");
  await run(sandbox, "pkill -9 sleep; pkill -f sh");
  expect((await run(sandbox, "sleep 600", { timeoutMs: 100 })).outcome).toBe("timed_out");

  const container = await containerOf(sandbox);
  const volume = await docker("inspect", "-f", "{{(index .Mounts 0).Name}}", container);
  await sandbox.stop();
  await expect.poll(() => docker("volume", "ls", "--quiet")).not.toContain(volume);
});
