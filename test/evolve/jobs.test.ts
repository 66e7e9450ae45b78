import { setImmediate } from "node:timers/promises";
import { loadExperiment } from "@slotpool/evolve";
import { failedResult } from "@slotpool/protocol";
import type { TaskSource } from "@slotpool/tasks";
import { expect, test } from "vitest";
import { type Backend, finish } from "../../apps/cli/src/eval/backends/backend.ts";
import { visitEach } from "../../apps/cli/src/eval/backends/concurrency.ts";
import { newTrial } from "../../apps/cli/src/eval/results/output-folder.ts";
import { agentActor } from "../../apps/cli/src/evolve/actors.ts";
import { runJobs } from "../../apps/cli/src/evolve/jobs.ts";
import { tempDir } from "../support/temp.ts";
import { offline } from "./support.ts";

test("views of unequal sizes fill the limit that they share, and never pass it", async () => {
  const file = offline({
    backend: { name: "harbor", n_concurrent: 3 },
    rollout_agent: { config: { agent: "noop" } },
  });
  const actor = agentActor(loadExperiment(file, {}), {}, {});
  let [running, most] = [0, 0];
  const backend: Backend = {
    description: "a counter",
    close: async () => {},
    run: (work, session) =>
      visitEach(work, session.workers ?? work.length, session.signal, async ({ source }) => {
        most = Math.max(most, ++running);
        await setImmediate();
        const result = failedResult("lease", new Error("Only counted."));
        await finish(session, newTrial(source.name, 0), { result, earlierFailures: [] });
        running--;
      }),
  };
  const jobs = [["a"], ["b", "c", "d", "e"]].map((names) => ({
    folder: tempDir(),
    actor,
    sources: names.map((name) => ({ name }) as TaskSource),
  }));
  const trials = await runJobs(backend, jobs, new AbortController().signal);
  expect(trials.map((each) => each.map(({ row }) => row.task_name).join(""))).toEqual([
    "a",
    "bcde",
  ]);
  expect(most).toBe(3);
});
