import { expect, onTestFinished, test } from "vitest";
import { runVerifier } from "../../packages/rollout/src/grading/run-verifier.ts";
import { TaskSandbox } from "../../packages/rollout/src/task-sandbox.ts";
import { BASE_IMAGE } from "../support/docker.ts";
import { countOf } from "../support/node.ts";
import { tempDir } from "../support/temp.ts";
import { startCluster } from "./cluster.ts";
import { nodeProcess } from "./process.ts";

test("a server that a node's restart kills is our failure, though nobody waited for it", async () => {
  const cluster = await startCluster();
  onTestFinished(() => cluster.stop());
  const node = await nodeProcess(cluster);
  const lease = await cluster.pool.acquire({});
  const sandbox = await lease.slots[0].start({ image: BASE_IMAGE });
  const task = {
    sandbox: {},
    verifier: { kind: "expected-output", command: "pgrep -c sleep", expected: "1" },
  };
  const box = new TaskSandbox(sandbox, task, undefined, lease.signal, () => {});
  const verify = () => runVerifier(box, { timeLimitMs: 60_000, folder: tempDir() });

  box.sandbox.exec({ command: "sleep 600" });
  await expect.poll(() => countOf(sandbox, "sleep 600")).toBe(1);
  expect(await verify()).toMatchObject({ own: { reward: 1 } });

  await node.kill();
  await node.start();
  await expect.poll(() => box.signal.aborted).toBe(true);
  await expect(verify()).rejects.toMatchObject({ code: "command_cut" });
  await lease.release();
});
