// Reads a rollout's folder for the console.
import { lstat, open, readdir, readFile } from "node:fs/promises";
import { join } from "node:path";
import {
  MAX_SHOWN_CHARACTERS,
  MAX_SHOWN_FILES,
  messageOf,
  type RolloutStory,
  type ShownStep,
  storyOf,
} from "@slotpool/protocol";
import { stepsOfExchange, stepsOfTrajectory } from "./transcripts.ts";

const TRAJECTORY = "trajectory.json";
const EXCHANGES = "CAMEL_LOG_DIR/";
const MAX_TRANSCRIPT_BYTES = 64 * 1024 * 1024;
/** These repeat the conversation or the result. */
const REPEATS = /^(trajectory\.json|run_info\.json|perf_trace\.json|CAMEL_LOG_DIR\/.*)$/;
/** Where there is no room for all, these go first, in this order. */
const FIRST = [/^[^/]+$/, /^verifier[^/]*\/test-std/, /^notes\//, /^verifier/];

function rankOf(name: string): number {
  const rank = FIRST.findIndex((pattern) => pattern.test(name));
  return rank < 0 ? FIRST.length : rank;
}

/** Follows no link. A conversation that cannot be read is told of among the files. */
export async function readStory(folder: string): Promise<RolloutStory> {
  const names = await filesIn(folder, "");
  const files: RolloutStory["files"] = [];
  const steps = await readSteps(folder, names).catch((error: unknown) => {
    files.push({ name: "conversation", text: `It cannot be shown: ${messageOf(error)}` });
    return [];
  });
  const others = names
    .filter((name) => !REPEATS.test(name) && !(name.startsWith("terminal_logs/") && steps[0]))
    .sort((a, b) => rankOf(a) - rankOf(b) || a.localeCompare(b));
  const shown = others.splice(0, MAX_SHOWN_FILES - 1 - files.length);
  for (const name of shown) {
    const text = await readEnds(join(folder, name));
    if (text !== "") files.push({ name, text });
  }
  if (others.length > 0) {
    files.push({ name: `${others.length} more, not shown`, text: others.join("\n") });
  }
  return storyOf(steps, files);
}

async function filesIn(root: string, prefix: string): Promise<string[]> {
  const names: string[][] = [];
  for (const entry of await readdir(join(root, prefix), { withFileTypes: true })) {
    if (entry.isFile()) names.push([prefix + entry.name]);
    if (entry.isDirectory()) names.push(await filesIn(root, `${prefix}${entry.name}/`));
  }
  return names.flat();
}

/** SETA writes no trajectory, but a log of each call to the model, with its time in its name. */
async function readSteps(folder: string, names: string[]): Promise<ShownStep[]> {
  const exchanges = names.filter((name) => name.startsWith(EXCHANGES) && name.endsWith(".json"));
  const name = names.includes(TRAJECTORY) ? TRAJECTORY : exchanges.sort().at(-1);
  if (name === undefined) return [];
  const path = join(folder, name);
  if ((await lstat(path)).size > MAX_TRANSCRIPT_BYTES) {
    throw new Error(`${name} is over ${MAX_TRANSCRIPT_BYTES} bytes.`);
  }
  const json: unknown = JSON.parse(await readFile(path, "utf8"));
  const steps = name === TRAJECTORY ? stepsOfTrajectory(json) : stepsOfExchange(json);
  if (!steps) throw new Error(`${name} has an unknown form.`);
  return steps;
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
