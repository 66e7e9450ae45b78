import type { TaskRecord } from "../experiment/task-index.ts";
import { type Environment, type Job, scored, type TaskResult } from "./environment.ts";

/** Answers from the task index's fixtures, with no sandbox and no model. */
export function deterministicEnvironment(agentId: string): Environment {
  const resultOf = (task: TaskRecord, { view, mode, harness }: Job): TaskResult => {
    const { scores, scores_with_harness: rules, tokens, wall_time } = task.fixtures;
    const rule = rules.find(({ text }) => Object.values(harness).some((it) => it.includes(text)));
    const key = [view, mode, "default"].find((name) => Object.hasOwn(scores, name)) ?? "";
    return {
      task_id: task.task_id,
      ...scored(task, { [task.scoring.main_reward_key]: rule?.score ?? scores[key] ?? 1 }, null),
      cost: { tokens, wall_time },
      runtime_seconds: wall_time,
      refs: {
        env: "deterministic",
        agent_id: agentId,
        harbor_dataset: task.source.dataset ?? null,
        harbor_task_name: task.source.task_name ?? null,
      },
    };
  };
  return {
    run: async (jobs) => jobs.map((job) => job.tasks.map((task) => resultOf(task, job))),
    transcriptOf: ({ task_id }) => ({ instruction: task_id, steps: [] }),
  };
}
