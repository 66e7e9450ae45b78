// The files of the tasks that a plan names, found and checked before anything runs.
import { createHash } from "node:crypto";
import { existsSync } from "node:fs";
import { join } from "node:path";
import { type Experiment, expand, fileName, type TaskRecord } from "@slotpool/evolve";
import {
  type BlobSink,
  messageOf,
  SlotpoolError,
  type Task,
  type Variables,
} from "@slotpool/protocol";
import { loadDataset, type TaskSource } from "@slotpool/tasks";
import type { Environment } from "../eval/config/interpolate.ts";
import { invalidConfig } from "../eval/config/layers.ts";
import { obstacleTo, warningsOf } from "../eval/plan.ts";
import { taskDigest } from "../eval/task-digest.ts";
import type { Actor } from "./actors.ts";

const PROBLEMS_SHOWN = 5;

export interface FoundTask {
  /** Named after the task's id, since two datasets may have folders of one name. */
  source: TaskSource;
  instruction: string;
  digest: string;
}

export interface FoundTasks {
  byId: Map<string, FoundTask>;
  /** The values of the variables that the tasks read. */
  variables: Variables;
  warnings: string[];
}

const hashingSink: BlobSink = {
  async put(bytes) {
    const hash = createHash("sha256");
    for await (const chunk of bytes) hash.update(chunk);
    return hash.digest("hex");
  },
};

export async function findTasks(
  experiment: Experiment,
  ids: readonly string[],
  { loaded, settings }: Actor,
  env: Environment,
): Promise<FoundTasks> {
  const added = backendVariables(experiment, env);
  const byId = new Map<string, FoundTask>();
  const problems: string[] = [];
  for (const id of ids) {
    try {
      const source = await readSource(experiment.index.get(id));
      const obstacle = obstacleTo(source, loaded.config, settings.secrets);
      if (obstacle) throw invalidConfig(obstacle.message);
      const task = await source.pack(hashingSink);
      const name = fileName(id);
      const pack = async (blobs: BlobSink): Promise<Task> =>
        withVariables({ ...(await source.pack(blobs)), name }, added);
      byId.set(id, {
        source: { ...source, name, pack },
        instruction: task.instruction,
        digest: taskDigest(task),
      });
    } catch (error) {
      if (!(error instanceof SlotpoolError)) throw error;
      problems.push(`${id}: ${error.message}`);
    }
  }
  if (problems.length > 0) {
    const more = problems.length - PROBLEMS_SHOWN;
    const lines = [...problems.slice(0, PROBLEMS_SHOWN), ...(more > 0 ? [`and ${more} more`] : [])];
    throw invalidConfig(
      `Of the experiment's ${ids.length} tasks, ${problems.length} cannot be run:\n  ${lines.join("\n  ")}`,
    );
  }
  const sources = [...byId.values()].map(({ source }) => source);
  const read = new Set(sources.flatMap(({ variables }) => variables.map(({ name }) => name)));
  const allowed = Object.entries(settings.secrets.variables).filter(([name]) => read.has(name));
  return {
    byId,
    variables: { ...Object.fromEntries(allowed), ...added.values },
    warnings: [...added.warnings, ...warningsOf(sources)],
  };
}

async function readSource({ source }: TaskRecord): Promise<TaskSource> {
  const { local_path: local, dataset_path: dataset, task_name: name } = source;
  const path = local
    ? String(local)
    : dataset && name
      ? join(String(dataset), String(name))
      : undefined;
  if (path === undefined) {
    throw invalidConfig(
      "its source has no local_path, nor a dataset_path and a task_name. Download the task, and give its path.",
    );
  }
  if (!existsSync(path))
    throw invalidConfig(`${path} does not exist. Download the task, or correct its source.`);
  const {
    tasks: [task, other],
  } = await loadDataset(path);
  if (task && !other) return task;
  throw invalidConfig(`${path} holds several tasks. Give the path of one.`);
}

interface BackendVariables {
  sandbox: Variables;
  verifier: Variables;
  /** What the templates in those two stand for. */
  values: Variables;
  warnings: string[];
}

/** A value that reads the environment may be a key, so it travels as a secret, apart from the task. */
function backendVariables({ config: { backend } }: Experiment, env: Environment): BackendVariables {
  const values: Variables = {};
  const warnings: string[] = [];
  const tableOf = (key: "container_env" | "agent_env" | "verifier_env"): Variables => {
    const entries = Object.entries(backend[key]).flatMap(([name, text]) => {
      try {
        const value = expand(text, env, `backend.${key}.${name}`);
        if (value === text) return [[name, text]];
        const secret = `SLOTPOOL_${key}_${name}`.replace(/\W/g, "_");
        values[secret] = value;
        return [[name, `\${${secret}}`]];
      } catch (error) {
        warnings.push(`${messageOf(error)} Until then, ${name} is left out.`);
        return [];
      }
    });
    return Object.fromEntries(entries);
  };
  const sandbox = { ...tableOf("container_env"), ...tableOf("agent_env") };
  return { sandbox, verifier: tableOf("verifier_env"), values, warnings };
}

function withVariables(task: Task, added: BackendVariables): Task {
  const { sandbox, verifier } = task;
  return {
    ...task,
    sandbox: { ...sandbox, env: { ...sandbox.env, ...added.sandbox } },
    verifier:
      "env" in verifier ? { ...verifier, env: { ...verifier.env, ...added.verifier } } : verifier,
  };
}
