import { mkdir, readFile, writeFile } from "node:fs/promises";
import { join } from "node:path";
import { startControlPlane, startRunner } from "../lib/daemons.ts";
import { timedMs } from "../lib/measure.ts";
import { watchMemory } from "../lib/memory.ts";
import { freePort, startProgram, startSlotpool } from "../lib/processes.ts";
import type { Context, Figure, Row } from "../lib/row.ts";
import { watchCpu } from "./cpu.ts";

const TASKS = 100;
/** Rollouts of each task, in the short run. */
const GROUP = 100;
const LONGER = 10;
const NODES = 16;
const SLOTS_PER_NODE = 8;
/** What counts as flat, for ten times the rollouts. */
const FLAT = 1.25;

const JUDGED = ["CLI", "scheduler", "runner", "Redis"] as const;
const PROCESSES = [...JUDGED, "nodes"] as const;
type Process = (typeof PROCESSES)[number];

interface Run {
  rollouts: number;
  msPerRollout: number;
  memoryMb: Record<Process, number[]>;
  cpuMsPerRollout: Record<Process, number>;
}

function mapProcesses<T>(work: (name: Process) => T): Record<Process, T> {
  return Object.fromEntries(PROCESSES.map((name) => [name, work(name)])) as Record<Process, T>;
}

async function writeDataset(folder: string): Promise<void> {
  await mkdir(folder);
  const task =
    "description: Do nothing.\nimage: simulated:0\nrun_tests: echo ok\nexpected_output: ok\n";
  for (let at = 0; at < TASKS; at++) await writeFile(join(folder, `task-${at}.yaml`), task);
}

/** One `slotpool eval`, from its start to its exit, on a new pool. */
async function evaluate(context: Context, dataset: string, group: number): Promise<Run> {
  const rollouts = TASKS * group;
  context.say(`${rollouts} rollouts`);
  const plane = await startControlPlane(context);
  const { redis, scheduler, client } = plane;
  const args = [await freePort(), scheduler.url, NODES, SLOTS_PER_NODE].map(String);
  const nodes = startProgram(context, `nodes-${rollouts}`, "pool/nodes", args);
  const runner = startRunner(context, plane, NODES * SLOTS_PER_NODE);
  await nodes.until("the nodes", async () => (await client.status()).nodes.length === NODES);
  await runner.until("the runner", async () => (await client.status()).runners.at(0));

  const name = `eval-${rollouts}`;
  const cli = startSlotpool(context, name, [
    "eval",
    `dataset=${dataset}`,
    "terminal_env.runtime.env_type=farm",
    `terminal_env.runtime.scheduler_url=${scheduler.url}`,
    "terminal_env.agent.agent=noop",
    `n_trajs=${group}`,
    "workers=null",
    `output_dir=${context.folder}`,
    "experiment_name=evals",
    `trial_name=${name}`,
  ]);
  const children = { CLI: cli, scheduler, runner, Redis: redis, nodes };
  const memory = mapProcesses((it) => watchMemory(children[it].pid));
  const cpu = mapProcesses((it) => watchCpu(children[it].pid));
  const elapsedMs = await timedMs(() => Promise.race([cli.finished(), nodes.finished()]));
  const memoryMb = mapProcesses((it) => memory[it]());
  const cpuMsPerRollout = mapProcesses((it) => {
    const samples = cpu[it]();
    return ((samples.at(-1)?.usedMs ?? 0) - (samples[0]?.usedMs ?? 0)) / rollouts;
  });
  for (const daemon of [runner, nodes, scheduler, redis]) await daemon.stop();

  const summary = await readFile(join(context.folder, "evals", name, "summary.json"), "utf8");
  const { pass_count: passed, retried_count: retried } = JSON.parse(summary);
  if (passed !== rollouts || retried > 0) {
    throw new Error(`Of ${rollouts} rollouts, ${passed} passed and ${retried} were retried.`);
  }
  return { rollouts, msPerRollout: elapsedMs / rollouts, memoryMb, cpuMsPerRollout };
}

const peak = (samples: readonly number[]): number => samples.reduce((a, b) => Math.max(a, b));

export const longRunRow: Row = {
  id: "long-run",
  title: "A run of 100,000 rollouts on simulated nodes, against 10,000",
  async run(context) {
    const dataset = join(context.folder, "tasks");
    await writeDataset(dataset);
    const short = await evaluate(context, dataset, context.scaled(GROUP));
    const long = await evaluate(context, dataset, LONGER * context.scaled(GROUP));

    const growthOf = (name: Process): Figure => ({
      name: `the peak memory (${name})`,
      value: peak(long.memoryMb[name]) / peak(short.memoryMb[name]),
      unit: "times",
    });
    const costs = PROCESSES.map((name) => `${name} ${long.cpuMsPerRollout[name].toFixed(2)} ms`);
    return {
      series: [long, short].flatMap(({ rollouts, msPerRollout, memoryMb }) => [
        { name: `${rollouts} rollouts, each`, unit: "ms", samples: [msPerRollout] },
        ...JUDGED.map((name) => ({
          name: `${rollouts} rollouts, peak memory (${name})`,
          unit: "MB",
          samples: [peak(memoryMb[name])],
        })),
      ]),
      figures: [
        {
          name: "the time for each rollout",
          value: long.msPerRollout / short.msPerRollout,
          unit: "times",
          target: { atMost: 1.5 },
        },
        ...JUDGED.map((name) => ({ ...growthOf(name), target: { atMost: FLAT } })),
      ],
      notes: [
        "The CLI, the scheduler, its store on disk and the runner are real. The agent is `noop`, " +
          "and the nodes answer at once.",
        `CPU for a rollout of the long run: ${costs.join(", ")}.`,
      ],
    };
  },
};
