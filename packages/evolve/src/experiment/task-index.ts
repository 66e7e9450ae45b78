import { existsSync, statSync } from "node:fs";
import { dirname } from "node:path";
import { z } from "zod";
import { type PyObject, parsePython } from "../python/values.ts";
import { check, Fields, invalid, listed, Name, numeric, readJson, section } from "./input.ts";
import { resolvePath, type Variables } from "./paths.ts";
import { scanTasks } from "./scan.ts";

const Amount = numeric(z.number());

const TaskRecord = z.object({
  task_id: Name,
  source: Fields,
  attributes: Fields,
  scoring: section(
    z.object({
      main_reward_key: Name.default("reward"),
      success_threshold: Amount.default(1),
      score_transform: z.enum(["identity", "binary_threshold"]).default("identity"),
    }),
  ),
  /** What the deterministic backend answers with. */
  fixtures: section(
    z.object({
      scores: section(z.record(z.string(), Amount)),
      scores_with_harness: z.array(z.object({ text: z.string(), score: Amount })).default([]),
      tokens: Amount.default(0),
      wall_time: Amount.default(0),
    }),
  ),
});
export type TaskRecord = z.infer<typeof TaskRecord>;

const IndexFile = z.object({ tasks: z.array(TaskRecord) });

export class TaskIndex {
  readonly #tasks = new Map<string, TaskRecord>();
  #asPython: Map<string, PyObject> | undefined;

  private constructor(
    readonly path: string,
    private readonly text: string,
    value: unknown,
  ) {
    const { tasks } = check(IndexFile, value, `the task index ${path}`);
    for (const task of tasks) this.#tasks.set(task.task_id, task);
    const repeated = tasks.filter((task) => this.#tasks.get(task.task_id) !== task);
    if (repeated.length === 0) return;
    const ids = listed(repeated.map(({ task_id }) => task_id));
    throw invalid(`The task index ${path} has more than one task named ${ids}. Rename them.`);
  }

  /** From a JSON index, or from a folder of Harbor tasks. */
  static load(path: string, env: Variables): TaskIndex {
    if (existsSync(path) && statSync(path).isDirectory()) {
      const value = { tasks: scanTasks(path) };
      return new TaskIndex(path, JSON.stringify(value), value);
    }
    const { text, value } = readJson(path, "the task index");
    const index = new TaskIndex(path, text, value);
    for (const { task_id: id, source } of index.#tasks.values()) {
      for (const key of ["dataset_path", "local_path"]) {
        const where = `source.${key} of the task ${id} in ${path}`;
        if (source[key]) source[key] = resolvePath(String(source[key]), dirname(path), env, where);
      }
    }
    return index;
  }

  get size(): number {
    return this.#tasks.size;
  }

  has(id: string): boolean {
    return this.#tasks.has(id);
  }

  get(id: string): TaskRecord {
    const task = this.#tasks.get(id);
    if (task) return task;
    throw invalid(`The task index ${this.path} has no task ${id}.`);
  }

  /** The task as it is written, with its ints told from its floats. */
  asPython(id: string): PyObject {
    this.#asPython ??= new Map(
      (parsePython(this.text) as { tasks: PyObject[] }).tasks.map((t) => [String(t.task_id), t]),
    );
    return this.#asPython.get(id) ?? {};
  }
}
