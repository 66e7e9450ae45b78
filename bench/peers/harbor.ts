// Harbor's own command, on its Docker environment.
import { readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import { z } from "zod";
import { timedMs } from "../lib/measure.ts";
import { provided, startChild } from "../lib/processes.ts";
import type { Context } from "../lib/row.ts";

/** It sends no usage report, and waits for no download of model prices. */
const OFFLINE = { HARBOR_TELEMETRY: "0", LITELLM_LOCAL_MODEL_COST_MAP: "True" };

const Trial = z.object({
  verifier_result: z.object({ rewards: z.object({ reward: z.number() }) }).nullish(),
});

export interface OracleJob {
  /** Unique in the row. */
  name: string;
  dataset: string;
  atOnce: number;
}

/** One oracle trial of each task. The time is that of the whole command. */
export async function harborOracle(
  context: Context,
  { name, dataset, atOnce }: OracleJob,
): Promise<{ elapsedMs: number; passed: number }> {
  const harbor = join(provided("BENCH_HARBOR_VENV"), "bin/harbor");
  const work = ["--path", dataset, "--agent", "oracle", "--n-concurrent", String(atOnce)];
  const place = ["--jobs-dir", context.folder, "--job-name", name];
  const elapsedMs = await timedMs(() =>
    startChild(context, name, [harbor, "run", ...work, ...place], { env: OFFLINE }).finished(),
  );

  const job = join(context.folder, name);
  let passed = 0;
  for (const entry of await readdir(job, { withFileTypes: true })) {
    if (!entry.isDirectory()) continue;
    const text = await readFile(join(job, entry.name, "result.json"), "utf8");
    if (Trial.parse(JSON.parse(text)).verifier_result?.rewards.reward === 1) passed++;
  }
  return { elapsedMs, passed };
}
