import fc from "fast-check";
import { test } from "vitest";
import { startRedis } from "../support/redis.ts";
import { CheckedPool } from "./checked-pool.ts";
import { begin, finish } from "./lifecycle.ts";
import { MIXES, type Mix, STEPS, type StepName } from "./mixes.ts";
import type { Step } from "./step.ts";
import { Subject } from "./subject.ts";
import { World } from "./world.ts";

const SEED = wholeNumber("MODEL_SEED", 1);
/** For each mix. */
const SEQUENCES = wholeNumber("MODEL_SEQUENCES", 700);
/** After the opening. */
const MAX_STEPS = wholeNumber("MODEL_STEPS", 24);

// Each mix has a Redis of its own, so that one is checked while another's script runs.
test.concurrent.for(MIXES)(
  `the scripts follow the model through $name (MODEL_SEED=${SEED})`,
  { timeout: 180_000 + SEQUENCES * MAX_STEPS * 20 },
  async (mix, { expect, onTestFinished }) => {
    console.info(`${SEQUENCES} sequences of ${mix.name}, from MODEL_SEED=${SEED}`);
    const redis = await startRedis();
    onTestFinished(() => redis.stop());
    const subject = await Subject.connect(redis.url);
    onTestFinished(() => subject.close());

    const reached = new Set<string>();
    const reach = (name: string): void => void reached.add(name);
    await fc.assert(
      fc.asyncProperty(sequences(mix), (moves) => play(subject, moves, reach)),
      { seed: SEED, numRuns: SEQUENCES, includeErrorInReport: true },
    );
    expect(mix.reaches.filter((name) => !reached.has(name))).toEqual([]);
  },
);

interface Move {
  act: Step;
  repeats: boolean;
}

function sequences({ opening, weights }: Mix): fc.Arbitrary<Move[]> {
  const first = opening.map((name) => fc.option(move(name), { freq: 8 }));
  const choices = Object.entries(weights).map(([name, weight]) => ({
    weight,
    arbitrary: move(name as StepName),
  }));
  const rest = fc.array(fc.oneof(...choices), { maxLength: MAX_STEPS, size: "max" });
  // Its bias is towards short sequences, which reach little.
  return fc
    .noBias(fc.tuple(rest, ...first))
    .map(([later, ...earlier]) => [...earlier.filter((it) => it !== null), ...later]);
}

function move(name: StepName): fc.Arbitrary<Move> {
  return fc.tuple(STEPS[name], fc.nat(7)).map(([act, luck]) => {
    const repeats = luck === 7;
    const text = (): string =>
      `\n  ${name}${repeats ? " twice" : ""} ${JSON.stringify(act.choices)}`;
    return { act, repeats, [fc.toStringMethod]: text };
  });
}

async function play(subject: Subject, moves: Move[], reach: (name: string) => void): Promise<void> {
  let isFinishing = false;
  // Every sequence ends alike, so its end shows nothing of what the steps reach.
  const world = new World(new CheckedPool(subject, (name) => void (isFinishing || reach(name))));
  try {
    await begin(world);
    for (const { act, repeats } of moves) {
      world.repeats = repeats;
      await act(world);
    }
    isFinishing = true;
    await finish(world);
  } catch (cause) {
    const calls = world.pool.log.map((entry) => JSON.stringify(entry)).join("\n");
    throw new Error(`${cause}\nThe scripts, with arguments and replies:\n${calls}`, { cause });
  }
}

function wholeNumber(variable: string, otherwise: number): number {
  const value = Number(process.env[variable] || otherwise);
  if (!Number.isSafeInteger(value)) throw new Error(`${variable} must be a whole number.`);
  return value;
}
