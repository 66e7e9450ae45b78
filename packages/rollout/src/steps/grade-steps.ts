import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { type RolloutConfig, type RolloutResult, stepsOf, type Task } from "@slotpool/protocol";
import { type Grade, gradeVerdict, listed } from "../grading/reward.ts";
import type { Verdict } from "../grading/verdict.ts";
import type { Zero } from "./blame.ts";
import { combineGrades, type GradedStep } from "./combine.ts";
import type { StepRun } from "./step-run.ts";

const ZERO_REASON_FILE = "zero-reason.txt";

/** The rollout's grade. Each named step's own result goes into `facts`. */
export async function gradeSteps(
  task: Task,
  outcomes: readonly [StepRun, Verdict | Zero][],
  config: RolloutConfig,
  facts: Pick<RolloutResult, "steps">,
): Promise<Grade> {
  const steps: GradedStep[] = [];
  for (const [run, outcome] of outcomes) {
    const grade = await gradeStep(run, outcome, config);
    const name = run.task.step?.name;
    if (name === undefined) return grade;
    steps.push({ name, grade });
    const rewards = outcome.kind === "zero" ? {} : listed(outcome.own.rewards);
    const { reward, zeroReason } = grade;
    const result = { name, reward, rewards, zeroReason, agent: run.agent, timings: run.timings };
    facts.steps = [...(facts.steps ?? []), result];
  }
  return combineGrades(steps, stepsOf(task).length, task.stepReward);
}

async function gradeStep(
  { agent, folder }: StepRun,
  outcome: Verdict | Zero,
  { rewardFunction }: RolloutConfig,
): Promise<GradedStep["grade"]> {
  if (outcome.kind === "verdict") {
    return gradeVerdict(outcome, rewardFunction, agent?.maxParallelToolCalls ?? 0);
  }
  await writeFile(join(folder, ZERO_REASON_FILE), `${outcome.reason}\n`);
  return {
    reward: 0,
    passed: false,
    evaluation: null,
    rewardFile: ZERO_REASON_FILE,
    zeroReason: outcome.reason,
  };
}
