// The real `harbor` command, and the job folders that it writes.
import { type ChildProcess, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { basename, dirname, join } from "node:path";
import { inheritedVariables } from "../support/variables.ts";

export const ON_THE_POOL = ["--env", "slotpool.harbor:SlotPoolEnvironment"];

export interface Started {
  child: ChildProcess;
  done: Promise<{ code: number | null; output: string }>;
}

export function start(program: string, args: string[], env: Record<string, string> = {}): Started {
  const child = spawn(program, args, {
    env: { ...inheritedVariables(), ...env },
    stdio: ["ignore", "pipe", "pipe"],
  });
  let output = "";
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding("utf8").on("data", (chunk) => {
      output += chunk;
    });
  }
  return { child, done: once(child, "close").then(([code]) => ({ code, output })) };
}

/** With the Python client of the checkout, which is the current folder. */
export function startHarbor(args: string[], env: Record<string, string> = {}): Started {
  const venv = process.env.SLOTPOOL_TEST_VENV;
  if (!venv) throw new Error("SLOTPOOL_TEST_VENV is not set. Run this test by scripts/test.");
  return start(join(venv, "bin/harbor"), args, {
    PYTHONPATH: ["clients/python/src", "test/harbor"].map((p) => join(process.cwd(), p)).join(":"),
    HARBOR_TELEMETRY: "0",
    LITELLM_LOCAL_MODEL_COST_MAP: "True",
    OPENAI_API_KEY: "scripted",
    COLUMNS: "500",
    ...env,
  });
}

export function jobArgs(tasks: string, job: string): string[] {
  return ["run", "-y", "-q", "-p", tasks, "-o", dirname(job), "--job-name", basename(job)];
}

export function terminusArgs(modelUrl: string): string[] {
  const limits = { max_input_tokens: 1_000_000, max_output_tokens: 100_000 };
  const options = [
    `api_base=${modelUrl}`,
    `model_info=${JSON.stringify(limits)}`,
    "record_terminal_session=false",
  ];
  return ["-a", "terminus-2", "-m", "openai/scripted", ...options.flatMap((o) => ["--ak", o])];
}

export interface Trial {
  /** The name of its task's folder. */
  task: string;
  folder: string;
  rewards: Record<string, number> | null;
  /** The first exception, of the trial or of a step, as "Type: message". */
  error: string | null;
}

export function readJob(job: string): Trial[] {
  return (existsSync(job) ? readdirSync(job).sort() : [])
    .map((name) => join(job, name))
    .filter((folder) => existsSync(join(folder, "result.json")))
    .map((folder) => {
      const result = JSON.parse(readFileSync(join(folder, "result.json"), "utf8"));
      const info = [result, ...(result.step_results ?? [])]
        .map((each) => each.exception_info)
        .find(Boolean);
      return {
        task: basename(result.config.task.path),
        folder,
        rewards: result.verifier_result?.rewards ?? null,
        error: info ? `${info.exception_type}: ${info.exception_message}` : null,
      };
    });
}
