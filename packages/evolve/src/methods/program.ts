// A method in any language: one process for each call, with JSON on stdin and on stdout.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { invalid } from "../experiment/input.ts";
import type { Method, MethodContext, UpdateResult } from "./method.ts";

const PROTOCOL_VERSION = 1;
const MAX_REPLY_BYTES = 16 * 1024 * 1024;

/**
 * Descriptor 3 closes when we end, however we do. The program then ends too, rather than write on
 * into a state that a resumed run has put back.
 */
const TETHER = '(read -r _ <&3; kill -9 0) >/dev/null 2>&1 & exec "$@" 3<&-';

export interface Program {
  command: string[];
  /** Where it starts. */
  folder: string;
  timeoutSec: number;
  models: unknown;
}

export function programMethod(program: Program): Method {
  const tell =
    (name: string) =>
    async (context: MethodContext): Promise<void> => {
      await call(program, context, { call: name });
    };
  return {
    initialize: tell("initialize"),
    save: tell("save"),
    load: tell("load"),
    async update(batch, context) {
      const text = (await call(program, context, { call: "update", batch })).trim();
      try {
        return JSON.parse(text || "{}") as UpdateResult;
      } catch {
        throw invalid(
          `it printed ${JSON.stringify(text.slice(0, 200))}, which is not one JSON object. ` +
            "Send all else to stderr.",
        );
      }
    },
  };
}

async function call(program: Program, context: MethodContext, request: object): Promise<string> {
  const { stateDir, harnessDir, config, signal } = context;
  signal.throwIfAborted();
  const child = spawn("sh", ["-c", TETHER, "sh", ...program.command], {
    cwd: program.folder,
    stdio: ["pipe", "pipe", "inherit", "pipe"],
    detached: true,
  });
  const endGroup = (): void => {
    child.stdio[3]?.destroy();
  };
  let problem: string | undefined;
  const giveUp = (why: string): void => {
    problem ??= why;
    child.kill("SIGKILL");
    child.stdout?.destroy();
  };
  const chunks: Buffer[] = [];
  let bytes = 0;
  child.stdout?.on("data", (chunk: Buffer) => {
    chunks.push(chunk);
    bytes += chunk.length;
    if (bytes > MAX_REPLY_BYTES) giveUp("printed over 16 MiB. Send logs to stderr");
  });
  const late = `ran for over ${program.timeoutSec} s. Raise baseline.timeout_sec`;
  const timer = setTimeout(() => giveUp(late), Math.min(program.timeoutSec * 1000, 2 ** 31 - 1));
  const abort = (): void => giveUp("was interrupted");
  signal.addEventListener("abort", abort);
  child.on("exit", endGroup);

  const paths = { state_dir: stateDir, harness_dir: harnessDir };
  const message = {
    version: PROTOCOL_VERSION,
    ...request,
    ...paths,
    config,
    models: program.models,
  };
  // A program need not read a call that it ignores.
  child.stdin?.on("error", () => {}).end(`${JSON.stringify(message)}\n`);
  try {
    const [code, killer] = await once(child, "close");
    if (code !== 0)
      problem ??= `ended with ${killer ?? `exit code ${code}`}. Its own message is above`;
  } finally {
    clearTimeout(timer);
    signal.removeEventListener("abort", abort);
  }
  if (problem) throw invalid(`${program.command.join(" ")} ${problem}.`);
  return Buffer.concat(chunks).toString();
}
