import { z } from "zod";
import { Digest } from "./blobs.ts";
import { modeOf, type NetworkMode, NetworkPolicy } from "./network.ts";
import { type Requirements, requirementsFor } from "./pool.ts";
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
  Program.extend({
    kind: z.literal("reward-file"),
    user: z.string().optional(),
    /** False if its files never name pytest: a summary in its output is then another's. */
    usesPytest: z.boolean().optional(),
  }),
  /** Terminal-Bench 1: unpacked to /tests and run by bash; pytest's summary is the verdict. */
  Program.extend({ kind: z.literal("pytest-summary") }),
  /** The short form: the command's stdout must be `expected`, however its whitespace falls. */
  z.object({ kind: z.literal("expected-output"), command: z.string(), expected: z.string() }),
]);
export type Verifier = z.infer<typeof Verifier>;

const TaskSandboxSpec = SandboxSpec.omit({ image: true });
const SandboxPath = z.string().regex(/^[^\0]+$/);

/** What is taken from the agent's sandbox once the agent is done. */
export const Collection = z.object({
  /** Run first, in order. How they end is of no account. */
  hooks: z
    .array(
      z.object({ command: z.string(), timeoutMs: z.int().positive(), user: z.string().optional() }),
    )
    .max(100),
  artifacts: z
    .array(
      z.object({
        /** A file or a folder: absolute, or relative to the working folder. */
        source: SandboxPath,
        /** Where its copy is kept, relative to the rollout's `artifacts/`. */
        destination: SandboxPath,
        /** Patterns, as `tar --exclude` takes them. */
        exclude: z.array(z.string().max(300)).max(100),
      }),
    )
    .max(100),
});
export type Collection = z.infer<typeof Collection>;

/** A verifier's own sandbox. It follows the agent's in the slot, and gets its artifacts alone. */
export const SeparateVerifier = z.object({
  image: ImageSpec,
  sandbox: TaskSandboxSpec,
  /** Unpacked into the working folder. */
  files: Digest.optional(),
  /** Whether the image has /tests already, so that the verifier's files are not unpacked. */
  holdsTests: z.boolean(),
});
export type SeparateVerifier = z.infer<typeof SeparateVerifier>;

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
  /** Its `network` holds for the set-up, and its `laterNetworks` lists those of `stageNetworks`. */
  sandbox: TaskSandboxSpec,
  /** A stage that is left out has the network with which its sandbox started. */
  stageNetworks: z
    .object({ agent: NetworkPolicy.optional(), verifier: NetworkPolicy.optional() })
    .optional(),
  /** Before the agent: `files` are unpacked into the working folder, then `script` runs. */
  setup: z.object({ files: Digest.optional(), script: z.string().optional() }),
  agentUser: z.string().optional(),
  timeLimits: TimeLimits,
  collect: Collection.optional(),
  verifier: Verifier,
  separateVerifier: SeparateVerifier.optional(),
  /** Unpacked to /solution, for the `oracle` agent alone. */
  solution: Program.nullable(),
});
export type Task = z.infer<typeof Task>;

/** Every blob that a rollout of the task may read. */
export function blobsOf(task: Task): Digest[] {
  const { image, setup, verifier, separateVerifier, solution } = task;
  return [
    ...[image, separateVerifier?.image].map((each) =>
      each?.kind === "build" ? each.context : undefined,
    ),
    separateVerifier?.files,
    setup.files,
    "files" in verifier ? verifier.files : undefined,
    solution?.files,
  ].filter((digest) => digest !== undefined);
}

/** `given`, with what the task implies: an architecture, and the limits on its network. */
export function requirementsOf(
  { image, sandbox, stageNetworks, separateVerifier }: Task,
  given?: Requirements,
): Requirements & { networks?: NetworkMode[] } {
  const policies = [
    sandbox.network,
    separateVerifier?.sandbox.network,
    stageNetworks?.agent,
    stageNetworks?.verifier,
  ];
  const modes = new Set(policies.map((policy) => modeOf(policy ?? "public")));
  modes.delete("public");
  const requirements = requirementsFor(image, given);
  return modes.size > 0 ? { ...requirements, networks: [...modes].sort() } : requirements;
}

/** Reads a value that is entirely `${NAME}` or `${NAME:-default}`. */
export function parseTemplate(value: string): { name: string; fallback?: string } | undefined {
  const [, name, fallback] = /^\$\{([A-Za-z_]\w*)(?::-(.*))?\}$/s.exec(value) ?? [];
  return name === undefined ? undefined : { name, fallback };
}
