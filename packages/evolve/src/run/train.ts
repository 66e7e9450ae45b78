// The life cycle. It always starts from the top: the journal answers for each finished step.
import { setImmediate } from "node:timers/promises";
import { invalid } from "../experiment/input.ts";
import type { Method, Services, Trajectory } from "../methods/method.ts";
import { meanScore } from "../metrics/scores.ts";
import { type CheckpointRequest, writeCheckpoint } from "./checkpoints.ts";
import type { Entry, StateMark, Step } from "./journal.ts";
import { Learner, snapshotFolder } from "./learner.ts";
import { assess, describePoint, newPoint, summarize, summarizeFinal } from "./points.ts";
import {
  type Counters,
  type Point,
  type TaskRow,
  type UpdateRow,
  updateRecords,
} from "./records.ts";
import { idsOf, type Run, runViews, type ViewRequest } from "./stage.ts";

const FINAL_POINT = "E_T";

export interface Training extends Run {
  method: Method;
  services: Services;
  /** Hears that an evaluation point is in the records. */
  onPoint?(): void;
}

export async function train(training: Training): Promise<void> {
  const { method, experiment, journal, services, signal } = training;
  const learner = new Learner(method, experiment, journal, services, signal);
  const { state } = await journal.step("initialize", async () => ({
    records: {},
    state: await learner.initialize(),
  }));
  if (!state) throw invalid(`The journal in ${journal.runDir} is damaged. Start a new run.`);
  await new Trainer(training, learner, state).run();
}

const numbered = (name: string, count: number): string =>
  `${name}_${String(count).padStart(4, "0")}`;

class Trainer {
  #state: StateMark;
  #batch = 0;
  #tasksSeen = 0;
  #lastValidation: TaskRow[] = [];
  #lastUpdate: UpdateRow | undefined;
  readonly #batchesPerEpoch: number;

  constructor(
    private readonly training: Training,
    private readonly learner: Learner,
    private readonly initial: StateMark,
  ) {
    this.#state = initial;
    const { plan, experiment } = training;
    this.#batchesPerEpoch = plan.train_batches.length / experiment.config.schedule.num_epochs;
  }

  get #epochsDone(): number {
    return Math.floor(this.#batch / this.#batchesPerEpoch);
  }

  get #step(): Point["step"] {
    return { train_batch_index: this.#batch, num_train_tasks_seen: this.#tasksSeen };
  }

  async run(): Promise<void> {
    const { plan, experiment } = this.training;
    const { schedule, evaluation_strategy: strategy } = experiment.config;
    const hasValidation = plan.views.update_validation.length > 0;
    const first = await this.#checkpoint("initial", "initial");
    await this.#measure("initial", first, { validates: hasValidation, replays: false });

    let epochCheckpoint: string | undefined;
    for (const ids of plan.train_batches) {
      this.#batch++;
      for (let repeat = 1; repeat <= schedule.num_updates_per_batch; repeat++) {
        await this.#learn(ids, repeat);
      }
      const endsEpoch = this.#batch % this.#batchesPerEpoch === 0;
      epochCheckpoint = endsEpoch ? numbered("epoch", this.#epochsDone) : undefined;
      if (epochCheckpoint) await this.#checkpoint(epochCheckpoint, "epoch");

      const { enabled, frequency } = strategy.replay;
      const validates = endsEpoch && hasValidation;
      const replays = enabled && frequency > 0 && this.#batch % frequency === 0;
      if (!validates && !replays) continue;
      const type = validates ? "update_validation" : "replay";
      const manifest = await this.#checkpoint(`E_${this.#batch}`, "evaluation_point", {
        aliasOf: epochCheckpoint,
        metadata: { point_type: type },
      });
      const hasReplay = replays && plan.views.replay.length > 0;
      if (validates || hasReplay)
        await this.#measure(type, manifest, { validates, replays: hasReplay });
    }
    await this.learner.restore(this.#state);
    await this.#finish(await this.#checkpoint("final", "final", { aliasOf: epochCheckpoint }));
  }

  async #once(key: string, work: () => Promise<Step> | Step): Promise<Entry> {
    // The deterministic backend waits for nothing, so Ctrl-C would otherwise never be heard.
    await setImmediate();
    this.training.signal.throwIfAborted();
    return this.training.journal.step(key, work);
  }

  /** Returns its manifest. */
  async #checkpoint(
    id: string,
    type: CheckpointRequest["type"],
    more: Partial<CheckpointRequest> = {},
  ): Promise<unknown> {
    const { journal, experiment } = this.training;
    const { updates, digest } = this.#state;
    const { records } = await this.#once(`checkpoint ${id}`, () => {
      const folder = snapshotFolder(journal.runDir, updates);
      const state = { folder, digest, methodName: experiment.method.name };
      const row = writeCheckpoint(journal.runDir, idsOf(this.training), state, {
        id,
        type,
        epoch: this.#epochsDone,
        batch: this.#batch,
        updates,
        tasksSeen: this.#tasksSeen,
        lastValidation: this.#lastValidation,
        metadata: { epoch_index: this.#epochsDone },
        ...more,
      });
      return { records: { agent_checkpoints: [row] } };
    });
    return records.agent_checkpoints?.[0]?.manifest;
  }

  /** Fresh rollouts of a batch, then one update from them. */
  async #learn(ids: string[], repeat: number): Promise<void> {
    const { plan, experiment, say } = this.training;
    const { num_updates_per_batch } = experiment.config.schedule;
    const before = this.#state;
    const index = before.updates + 1;
    const title = `Update ${index} of ${plan.train_batches.length * num_updates_per_batch}`;
    this.#tasksSeen += ids.length;
    const counters: Counters = {
      ...this.#step,
      update_repeat_index: repeat,
      num_updates_per_batch,
      global_update_index: index,
    };

    const key = numbered("train", index);
    const view = { view_name: "train", mode: "train", ids, harness: before.harness, ...counters };
    const tried = await this.#once(key, async () => ({
      records: (await runViews(this.training, key, [view])).records,
    }));
    const rows = tried.records.task_results ?? [];

    const updated = await this.#once(numbered("update", index), async () => {
      const batch = {
        update_index: index,
        batch_index: this.#batch,
        epoch: Math.ceil(this.#batch / this.#batchesPerEpoch),
        trajectories: rows.flatMap((row) => this.#trajectoryOf(row) ?? []),
      };
      const { state, summary } = await this.learner.update(batch, before);
      const score = meanScore(rows)?.toFixed(3) ?? "nothing";
      const why = typeof summary.logs.error === "string" ? ` (${summary.logs.error})` : "";
      say(`${title}: the batch scored ${score}; ${summary.status}${why}`);
      const row = { ...idsOf(this.training), ...counters, summary };
      return { records: updateRecords(row, plan.split_id), state };
    });
    this.#state = updated.state ?? before;
    this.#lastUpdate = updated.records.agent_updates?.[0];
    this.learner.dropStatesBefore(this.#state);
  }

  /** Our own failures teach nothing. No path is given, since paths lead to the other tasks. */
  #trajectoryOf(row: TaskRow): Trajectory | undefined {
    const { task_id, attributes, success, score, rewards, cost, runtime_seconds, error } = row;
    if (score === null || success === null) return undefined;
    const values = Object.values(rewards);
    return structuredClone({
      ...{ task_id, attributes, success, score, rewards, cost, runtime_seconds, error },
      reward: values.length > 0 ? Math.max(...values) : 0,
      ...this.training.environment.transcriptOf(row),
    });
  }

  async #measure(
    type: Point["type"],
    manifest: unknown,
    due: { validates: boolean; replays: boolean },
  ): Promise<void> {
    const { plan, experiment } = this.training;
    const id = `E_${this.#batch}`;
    const { update_validation: validationIds, replay: replayIds } = plan.views;
    const common = { ...this.#step, evaluation_point_id: id, harness: this.#state.harness };
    const views: ViewRequest[] = [];
    if (due.validates)
      views.push({
        ...common,
        view_name: "update_validation",
        mode: "validation",
        ids: validationIds,
      });
    if (due.replays)
      views.push({
        ...common,
        view_name: "replay",
        mode: "replay",
        ids: replayIds,
        agent_checkpoint_id: id,
      });

    const { task_results: rows = [] } = await this.#point(
      id,
      type,
      manifest,
      views,
      (point, byView) => {
        const [validation = [], replay = []] = due.validates ? byView : [[], ...byView];
        point.refs.agent_update = this.#lastUpdate;
        if (due.validates)
          point.evaluations.update_validation = summarize(
            "V_update-val",
            validationIds,
            validation,
          );
        if (due.replays) point.evaluations.replay = summarize("replay", replayIds, replay);
        if (type !== "update_validation") return;
        point.update_assessment = assess(experiment.config, validation, this.#lastValidation);
      },
    );
    if (due.validates) this.#lastValidation = rows.filter(({ mode }) => mode === "validation");
  }

  /** Every final view, with the trained harness and with the first, all at once. */
  async #finish(manifest: unknown): Promise<void> {
    const finals = Object.entries(this.training.plan.views.final);
    const common = { ...this.#step, evaluation_point_id: FINAL_POINT };
    const sides = [
      {
        mode: "final",
        baseline_role: "A_T",
        agent_checkpoint_id: "final",
        harness: this.#state.harness,
      },
      {
        mode: "final_baseline",
        baseline_role: "A_0",
        agent_checkpoint_id: "initial",
        harness: this.initial.harness,
      },
    ] as const;
    const views = finals.flatMap(([view_name, ids]) =>
      sides.map((side) => ({ ...common, ...side, view_name, ids })),
    );
    await this.#point(FINAL_POINT, "final", manifest, views, (point, rows) => {
      for (const [i, [view, ids]] of finals.entries()) {
        point.evaluations[view] = summarizeFinal(
          view,
          ids,
          rows[2 * i] ?? [],
          rows[2 * i + 1] ?? [],
        );
      }
    });
  }

  async #point(
    id: string,
    type: Point["type"],
    manifest: unknown,
    views: readonly ViewRequest[],
    fill: (point: Point, rows: TaskRow[][]) => void,
  ): Promise<Step["records"]> {
    const isNew = !this.training.journal.has(id);
    const entry = await this.#once(id, async () => {
      const { rows, records } = await runViews(this.training, id, views);
      const point = newPoint(this.training, id, type, this.#step);
      point.refs.agent_checkpoint = manifest;
      fill(point, rows);
      this.training.say(describePoint(point));
      return { records: { ...records, evaluation_points: [point] } };
    });
    if (isNew) this.training.onPoint?.();
    return entry.records;
  }
}
