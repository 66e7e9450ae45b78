// Farm runs of small tasks, for the rows that read a rollout's own timings.
import { mkdir, mkdtemp, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import type { RolloutResult, Task } from "@slotpool/protocol";
import { loadDataset } from "@slotpool/tasks";
import { startRunner } from "../lib/daemons.ts";
import type { Context } from "../lib/row.ts";
import { BASE_IMAGE } from "../peers/contender.ts";
import { type OurPool, startPool } from "./our-pool.ts";

export interface Farm extends OurPool {
  stop(): Promise<void>;
}

/** A pool with a runner that can fill its slots. */
export async function startFarm(context: Context, slots: number, spareSlots = 0): Promise<Farm> {
  const pool = await startPool(context, slots, spareSlots);
  const runner = startRunner(context, pool, slots);
  await runner.until("the runner to join the pool", async () =>
    (await pool.client.status()).runners.at(0),
  );
  let stopped: Promise<void> | undefined;
  const stopAll = async (): Promise<void> => {
    for (const daemon of [runner, pool.node, pool.scheduler, pool.redis]) await daemon.stop();
  };
  return { ...pool, stop: () => (stopped ??= stopAll()) };
}

/**
 * Uploads Harbor tasks that pass once /done exists. Each sets a variable of its own, so that a
 * sandbox warmed for one task is of no use to another.
 */
export async function uploadTasks(
  context: Context,
  { client }: OurPool,
  count: number,
  solution: string,
): Promise<Task[]> {
  const dataset = await mkdtemp(join(context.folder, "tasks-"));
  for (let task = 0; task < count; task++) {
    const files = {
      "task.toml": `[environment]\ndocker_image = "${BASE_IMAGE}"\nenv = { TASK = "${task}" }\n`,
      "instruction.md": "Create /done.\n",
      "solution/solve.sh": `#!/bin/bash\n${solution}\n`,
      "tests/test.sh": "#!/bin/bash\n[ ! -e /done ]; echo $? >/logs/verifier/reward.txt\n",
    };
    for (const [name, text] of Object.entries(files)) {
      const path = join(dataset, String(task), name);
      await mkdir(dirname(path), { recursive: true });
      await writeFile(path, text);
    }
  }
  const { tasks } = await loadDataset(dataset);
  return Promise.all(tasks.map((task) => task.pack(client.blobs)));
}

export function expectPassed({ reward, failure }: RolloutResult): void {
  if (reward !== 1) throw new Error(`A rollout did not pass: ${failure?.message ?? reward}`);
}

/** The time from the slot's grant to the agent's start, by which a first command has answered. */
export function startUp({ grantedAtMs, timings }: RolloutResult & { grantedAtMs?: number }): {
  startMs: number;
  endMs: number;
} {
  if (grantedAtMs === undefined || !timings.setup) throw new Error("A result has no timings.");
  return { startMs: grantedAtMs, endMs: timings.setup.endMs };
}
