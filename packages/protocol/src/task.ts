import { z } from "zod";
import { Digest } from "./blobs.ts";
import { ImageSpec, Resources, SandboxSpec, Variables } from "./sandbox.ts";

export const TASK_FORMAT_VERSION = 1;

/** Limits in milliseconds on the stages of a rollout. */
export const TimeLimits = z.object({
  /** The image's build or pull; and, apart from that, the task's set-up. */
  setupMs: z.int().positive().optional(),
  agentMs: z.int().positive().optional(),
  verifierMs: z.int().positive().optional(),
});
export type TimeLimits = z.infer<typeof TimeLimits>;

/** An uncompressed tar, and the executable in it that is run. */
const Program = z.object({ files: Digest, entry: z.string().min(1), env: Variables });

export const Verifier = z.discriminatedUnion("kind", [
  /** Harbor: unpacked to /tests and executed; it leaves a reward file. */
  Program.extend({ kind: z.literal("reward-file"), user: z.string().optional() }),
  /** Terminal-Bench 1: unpacked to /tests and run by bash; pytest's summary is the verdict. */
  Program.extend({ kind: z.literal("pytest-summary") }),
  /** The short form: the command's stdout must be `expected`, however its whitespace falls. */
  z.object({ kind: z.literal("expected-output"), command: z.string(), expected: z.string() }),
]);
export type Verifier = z.infer<typeof Verifier>;

/**
 * A task of any format, with its files in blobs. A variable's value that is entirely `${NAME}` or
 * `${NAME:-default}` is filled in when the rollout starts, so a stored task holds no secret.
 */
export const Task = z.object({
  version: z.literal(TASK_FORMAT_VERSION),
  /** Unique in its dataset. For a task in a folder of its own, that folder's name. */
  name: z.string().min(1).max(255),
  format: z.enum(["harbor", "terminal-bench-1", "short"]),
  instruction: z.string(),
  image: ImageSpec,
  resources: Resources,
  sandbox: SandboxSpec.omit({ image: true }),
  /** Before the agent: `files` are unpacked into the working folder, then `script` runs. */
  setup: z.object({ files: Digest.optional(), script: z.string().optional() }),
  agentUser: z.string().optional(),
  timeLimits: TimeLimits,
  verifier: Verifier,
  /** Unpacked to /solution, for the `oracle` agent alone. */
  solution: Program.nullable(),
});
export type Task = z.infer<typeof Task>;

/** Every blob that a rollout of the task may read. */
export function blobsOf({ image, setup, verifier, solution }: Task): Digest[] {
  return [
    image.kind === "build" ? image.context : undefined,
    setup.files,
    "files" in verifier ? verifier.files : undefined,
    solution?.files,
  ].filter((digest) => digest !== undefined);
}

/** Reads a value that is entirely `${NAME}` or `${NAME:-default}`. */
export function parseTemplate(value: string): { name: string; fallback?: string } | undefined {
  const [, name, fallback] = /^\$\{([A-Za-z_]\w*)(?::-(.*))?\}$/s.exec(value) ?? [];
  return name === undefined ? undefined : { name, fallback };
}
