import { randomUUID } from "node:crypto";
import { existsSync } from "node:fs";
import { cp, readdir, readFile, writeFile } from "node:fs/promises";
import { availableParallelism } from "node:os";
import { join } from "node:path";
import { parse, stringify } from "smol-toml";
import { interleave, timedMs, until } from "../lib/measure.ts";
import { output, ROOT, startSlotpool } from "../lib/processes.ts";
import type { Context, Row, Series } from "../lib/row.ts";
import { ratio } from "../lib/statistics.ts";
import { docker } from "../peers/engine-api.ts";
import { harborOracle, type OracleJob } from "../peers/harbor.ts";

const EXAMPLES = join(ROOT, "examples/tasks");
const ROLLOUTS = 64;
/** They share the rollouts, and each contender goes first in one. */
const WARM_ROUNDS = 2;
/** A local engine has four slots for each core. */
const AT_ONCE = Math.min(8, 4 * availableParallelism());

interface Built {
  name: string;
  image: string;
}

/** Builds the example tasks that are in Harbor's format, which is the one that both read. */
async function buildExamples(context: Context): Promise<Built[]> {
  const names = (await readdir(EXAMPLES)).filter((name) =>
    existsSync(join(EXAMPLES, name, "task.toml")),
  );
  const tag = randomUUID();
  const built = names.sort().map((name) => ({ name, image: `slotpool-bench-${name}:${tag}` }));
  for (const { name, image } of built) {
    const environment = join(EXAMPLES, name, "environment");
    await output(["docker", "build", "--quiet", "--force-rm", "--tag", image, environment]);
    context.defer(() => docker.getImage(image).remove());
  }
  return built;
}

/** A task for each rollout, taken from the examples in turn, that names its built image. */
async function writeDataset(folder: string, built: readonly Built[], count: number): Promise<void> {
  for (let index = 0; index < count; index++) {
    const { name, image } = built[index % built.length] as Built;
    const task = join(folder, `${String(index).padStart(2, "0")}-${name}`);
    await cp(join(EXAMPLES, name), task, { recursive: true });
    const config = parse(await readFile(join(task, "task.toml"), "utf8"));
    config.environment = { ...(config.environment as object), docker_image: image };
    await writeFile(join(task, "task.toml"), stringify(config));
  }
}

async function ourOracle(
  context: Context,
  { name, dataset, atOnce }: OracleJob,
): Promise<{ elapsedMs: number; passed: number }> {
  const args = [
    "eval",
    `dataset=${dataset}`,
    "terminal_env.runtime.env_type=docker",
    "terminal_env.agent.agent=oracle",
    "n_trajs=1",
    `workers=${atOnce}`,
    `output_dir=${context.folder}`,
    "experiment_name=evals",
    `trial_name=${name}`,
  ];
  const elapsedMs = await timedMs(() => startSlotpool(context, name, args).finished());
  const summary = await readFile(join(context.folder, "evals", name, "summary.json"), "utf8");
  return { elapsedMs, passed: JSON.parse(summary).pass_count };
}

export const oracleRow: Row = {
  id: "oracle",
  title: "64 oracle rollouts of the example tasks, images built",
  needs: ["docker", "compose", "harbor"],
  async run(context) {
    const sizes = { cold: AT_ONCE, warm: context.scaled(ROLLOUTS / WARM_ROUNDS, AT_ONCE) };
    const built = await buildExamples(context);
    for (const [kind, count] of Object.entries(sizes)) {
      await writeDataset(join(context.folder, kind), built, count);
    }
    const filters = { ancestor: built.map(({ image }) => image) };
    const isEmpty = async (): Promise<boolean> =>
      (await docker.listContainers({ all: true, filters })).length === 0;

    const seconds = async (who: string, run: typeof ourOracle, round: number): Promise<number> => {
      const kind = round === 0 ? "cold" : "warm";
      const [name, dataset, rollouts] = [
        `${who}-${round}`,
        join(context.folder, kind),
        sizes[kind],
      ];
      context.say(name);
      const { elapsedMs, passed } = await run(context, { name, dataset, atOnce: AT_ONCE });
      const teardownMs = await timedMs(() => until(`${name}'s containers to go`, isEmpty));
      if (passed !== rollouts) throw new Error(`In ${name}, ${passed} of ${rollouts} passed.`);
      return (elapsedMs + teardownMs) / 1000;
    };
    const turns = await interleave(1 + WARM_ROUNDS, {
      slotpool: (round) => seconds("slotpool", ourOracle, round),
      Harbor: context.hasPeers && ((round) => seconds("harbor", harborOracle, round)),
    });

    return {
      series: Object.entries(turns).flatMap(([name, samples]): Series[] => [
        { name: `${name}, ${sizes.warm} rollouts`, unit: "s", samples: samples.slice(1) },
        { name: `${name}, ${sizes.cold} rollouts, cold`, unit: "s", samples: samples.slice(0, 1) },
      ]),
      figures: [
        {
          name: "as fast as Harbor",
          value: ratio(turns.Harbor.slice(1), turns.slotpool.slice(1)),
          unit: "times",
          target: { atLeast: 5 },
        },
      ],
    };
  },
};
