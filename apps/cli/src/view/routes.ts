// The scheduler's routes that the console reads runs by.
import {
  type ResultsPage,
  type RolloutView,
  type RunList,
  type RunningRollouts,
  SlotpoolError,
} from "@slotpool/protocol";
import type { Server } from "@slotpool/service";
import { readStory } from "@slotpool/store";
import { z } from "zod";
import type { FolderRun } from "./folder-run.ts";

const RESULTS_PER_PAGE = 2000;

const Count = z.coerce.number().int().min(0).default(0);
const params = z.object({ runId: z.string() });

export function folderRoutes(app: Server, runs: readonly FolderRun[]): void {
  const runOf = ({ runId }: { runId: string }): FolderRun => {
    const run = runs.find(({ status }) => status.id === runId);
    if (run) return run;
    throw new SlotpoolError("not_found", `There is no run ${runId} among the folders.`);
  };

  app.get(
    "/v1/runs",
    { schema: { querystring: z.object({ offset: Count, limit: Count }) } },
    ({ query: { offset, limit } }): RunList => ({
      runs: runs
        .map(({ status }) => status)
        .sort((a, b) => b.createdAtMs - a.createdAtMs)
        .slice(offset, offset + limit),
      total: runs.length,
    }),
  );

  app.get("/v1/runs/:runId/manifest", { schema: { params } }, ({ params }) => ({
    groups: runOf(params).groups,
  }));

  app.get("/v1/runs/:runId/running", (): RunningRollouts => ({ running: [], retried: [] }));

  app.get(
    "/v1/runs/:runId/results",
    { schema: { params, querystring: z.object({ cursor: Count }) } },
    ({ params, query: { cursor } }): ResultsPage => {
      const { status, results: all } = runOf(params);
      const results = all.slice(cursor, cursor + RESULTS_PER_PAGE);
      return { results, cursor: cursor + results.length, epoch: "", status };
    },
  );

  app.get(
    "/v1/runs/:runId/rollouts/:group/:index",
    { schema: { params: params.extend({ group: Count, index: Count }) } },
    async ({ params }): Promise<RolloutView> => {
      const trial = runOf(params).trials[params.group]?.get(params.index);
      if (!trial)
        throw new SlotpoolError("not_found", "The folder has no result for this rollout.");
      const { taskName, result, earlierFailures } = trial.recorded;
      const story = await readStory(trial.folder);
      return {
        taskName,
        state: "recorded",
        result,
        earlierFailures,
        timings: result.timings,
        story,
      };
    },
  );
}
