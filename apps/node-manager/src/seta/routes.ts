import { join } from "node:path";
import { field, HttpError, readBody } from "@slotpool/service";
import type { FastifyInstance } from "fastify";
import type { Builds } from "./builds.ts";
import { type Datasets, isFolder } from "./datasets.ts";
import { type ExecReply, exec } from "./exec.ts";
import { logsOf } from "./logs.ts";
import { checkName, projectOf } from "./names.ts";
import type { Replays } from "./replays.ts";
import type { Sessions } from "./sessions.ts";

const { text, number, flag, textTable, optional } = field;

export interface Parts {
  datasets: Datasets;
  builds: Builds;
  sessions: Sessions;
  replays: Replays;
  harborRoot: string;
  buildWaitMs: number;
}

export function datasetRoutes(routes: FastifyInstance, parts: Parts): void {
  const { datasets, builds, buildWaitMs } = parts;

  routes.post("/setup", async ({ body }) => {
    const { dataset_name, hf_token } = readBody(body, {
      dataset_name: text,
      hf_token: optional(text),
    });
    const already_present = await datasets.activate(dataset_name, hf_token);
    return { dataset_name, already_present, success: true };
  });

  routes.post("/build", async ({ body }) => {
    const { task_name } = readBody(body, { task_name: text });
    const taskPath = datasets.taskPath(task_name);
    if (!(await isFolder(taskPath))) {
      throw new HttpError(400, `Task folder not found: ${taskPath}. Check the active dataset.`);
    }
    return builds.start(task_name, taskPath, buildWaitMs);
  });

  routes.get<{ Params: { jobId: string } }>("/build/:jobId", async ({ params }) =>
    builds.find(params.jobId),
  );
}

export function sessionRoutes(routes: FastifyInstance, parts: Parts): void {
  const { datasets, sessions, replays, harborRoot } = parts;

  routes.post("/compose/up", async ({ body }) => {
    const fields = readBody(body, {
      session_id: text,
      task_name: text,
      env_vars: optional(textTable),
    });
    const { session_id, task_name: taskName, env_vars: variables = {} } = fields;
    const taskPath = datasets.taskPath(taskName);
    const sessionId = checkName(session_id, "session_id");
    try {
      await sessions.up({ sessionId, taskName, taskPath, variables });
    } catch (error) {
      return { success: false, session_id, logs: logsOf(error) };
    }
    return {
      success: true,
      session_id,
      remote_verifier_dir: join(harborRoot, "trials", sessionId, "verifier"),
      remote_agent_dir: join(harborRoot, "trials", sessionId, "agent"),
    };
  });

  routes.post("/compose/down", async ({ body }) => {
    // A sandbox's volumes always go with it, so `delete` changes nothing.
    await sessions.down(readBody(body, { session_id: text, delete: optional(flag) }).session_id);
    return { success: true, logs: "" };
  });

  routes.post("/exec", async ({ body }) => {
    const { session_id, request_id, ...command } = readBody(body, {
      session_id: text,
      command: text,
      cwd: optional(text),
      env: optional(textTable),
      timeout_sec: optional(number),
      request_id: optional(text),
    });
    const run = (): Promise<ExecReply> => exec(sessions.find(session_id).sandbox, command);
    return request_id ? replays.once(session_id, request_id, run) : run();
  });
}

export function upkeepRoutes(routes: FastifyInstance, parts: Parts): void {
  const { sessions } = parts;

  routes.get("/containers", async () => ({
    sessions: sessions.all().map(({ sessionId, taskName, startedAtMs }) => ({
      session_id: sessionId,
      task_name: taskName,
      project: projectOf(sessionId),
      age_sec: Math.floor((Date.now() - startedAtMs) / 1000),
    })),
    // As `docker compose ls` lists them.
    running_projects: sessions
      .all()
      .filter(({ isRunning }) => isRunning)
      .map(({ sessionId }) => ({
        Name: projectOf(sessionId),
        Status: "running(1)",
        ConfigFiles: "",
      })),
    orphan_projects: [],
  }));

  routes.post("/gc", () => collectGarbage(parts));

  routes.post("/cleanup", async () => ({
    stopped_containers: await sessions.downAll(),
    errors: [],
  }));
}

/** There are never orphans: the node removes a sandbox when its lease ends, and keeps trying to. */
export async function collectGarbage({ sessions, replays, builds }: Parts): Promise<object> {
  return {
    killed_orphans: [],
    killed_expired: await sessions.expire(),
    errors: [],
    purged_exec_cache: replays.purge(),
    purged_build_jobs: builds.purge(),
  };
}
