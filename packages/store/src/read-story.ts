// Reads a rollout's folder for the console.
import { lstat, open, readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import {
  MAX_SHOWN_CHARACTERS,
  MAX_SHOWN_FILES,
  messageOf,
  type RolloutStory,
  type ShownStep,
  shownInput,
  storyOf,
} from "@slotpool/protocol";
import { z } from "zod";

const TRAJECTORY = "trajectory.json";
const MAX_TRAJECTORY_BYTES = 64 * 1024 * 1024;
/** These repeat the trajectory or the result. */
const REPEATS = /^(trajectory\.json|run_info\.json|perf_trace\.json|CAMEL_LOG_DIR\/.*)$/;

/** ATIF also allows a list of parts. */
const Text = z.preprocess(
  (value) => (typeof value === "string" ? value : value ? JSON.stringify(value) : ""),
  z.string(),
);

const AtifStep = z.object({
  source: z.string(),
  message: Text,
  reasoning_content: z.string().nullish(),
  tool_calls: z
    .array(
      z.object({
        tool_call_id: z.string(),
        function_name: z.string(),
        arguments: z.record(z.string(), z.unknown()),
      }),
    )
    .nullish(),
  observation: z
    .object({ results: z.array(z.object({ source_call_id: z.string().nullish(), content: Text })) })
    .nullish(),
});

/** Follows no link. A damaged trajectory is told of among the files. */
export async function readStory(folder: string): Promise<RolloutStory> {
  const files: RolloutStory["files"] = [];
  let steps: ShownStep[] = [];
  for await (const name of filesIn(folder, "")) {
    if (name === TRAJECTORY) {
      steps = await readSteps(join(folder, name)).catch((error: unknown) => {
        files.unshift({ name, text: `It cannot be shown: ${messageOf(error)}` });
        return [];
      });
    }
    if (REPEATS.test(name) || (name.startsWith("terminal_logs/") && steps.length > 0)) continue;
    if (files.length === MAX_SHOWN_FILES) break;
    const text = await readEnds(join(folder, name));
    if (text !== "") files.push({ name, text });
  }
  return storyOf(steps, files);
}

/** The shallowest first. */
async function* filesIn(root: string, prefix: string): AsyncIterable<string> {
  const entries = await readdir(join(root, prefix), { withFileTypes: true });
  entries.sort((a, b) => a.name.localeCompare(b.name));
  for (const entry of entries) if (entry.isFile()) yield prefix + entry.name;
  for (const entry of entries) {
    if (entry.isDirectory()) yield* filesIn(root, `${prefix}${entry.name}/`);
  }
}

async function readSteps(path: string): Promise<ShownStep[]> {
  if ((await lstat(path)).size > MAX_TRAJECTORY_BYTES) {
    throw new Error(`it is over ${MAX_TRAJECTORY_BYTES} bytes.`);
  }
  const json: unknown = JSON.parse(await readFile(path, "utf8"));
  const trajectory = z.object({ steps: z.array(AtifStep) }).safeParse(json).data;
  if (!trajectory) throw new Error("it is not in ATIF.");
  return trajectory.steps.map((step) => ({
    source: step.source,
    message: step.message,
    reasoning: step.reasoning_content ?? undefined,
    calls: (step.tool_calls ?? []).map((call) => ({
      name: call.function_name,
      input: shownInput(call.arguments),
      output: step.observation?.results.find((each) => each.source_call_id === call.tool_call_id)
        ?.content,
    })),
  }));
}

async function readEnds(path: string): Promise<string> {
  const file = await open(path);
  try {
    const { size } = await file.stat();
    const read = async (from: number, length: number): Promise<string> => {
      const { buffer, bytesRead } = await file.read(Buffer.alloc(length), 0, length, from);
      return buffer.toString("utf8", 0, bytesRead);
    };
    const half = MAX_SHOWN_CHARACTERS / 2;
    const text =
      size <= 2 * half
        ? await read(0, size)
        : `${await read(0, half)}\n[${size - 2 * half} bytes left out]\n${await read(size - half, half)}`;
    return text.includes("\0") ? `A binary file of ${size} bytes.` : text;
  } finally {
    await file.close();
  }
}
