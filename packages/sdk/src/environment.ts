import {
  type Expectation,
  type ImageSpec,
  modeOf,
  parseTemplate,
  type Requirements,
  type Resources,
  requirementsFor,
  type SandboxSpec,
  SlotpoolError,
  type Task,
  type Variables,
  withSidecarVariables,
} from "@slotpool/protocol";

export const DEFAULT_BUILD_TIMEOUT_MS = 600_000;

export interface StartOptions extends Omit<SandboxSpec, "image"> {
  /** For the image's build or pull. */
  buildTimeoutMs?: number;
}

/** An image, and how to start it. */
export interface Environment extends StartOptions {
  image: ImageSpec;
  resources?: Resources;
}

/** A string names an image to pull. A snapshot is a source too. */
export type Source = string | Environment;

/** A task's containers, without its set-up. `variables` fill its values that are `${NAME}`. */
export function environmentOf(task: Task, variables: Variables = {}): Environment {
  const fillOne = (value: string): string => {
    const template = parseTemplate(value);
    if (!template) return value;
    const { name, fallback } = template;
    const filled = Object.hasOwn(variables, name) ? variables[name] : fallback;
    if (filled !== undefined) return filled;
    throw new SlotpoolError("invalid_task", `The task needs the variable ${name}. Give it.`);
  };
  const fill = (env: Variables = {}): Variables =>
    Object.fromEntries(Object.entries(env).map(([name, value]) => [name, fillOne(value)]));
  const { image, resources, sandbox, timeLimits } = task;
  const services = withSidecarVariables(sandbox.services, fill);
  const buildTimeoutMs = timeLimits.setupMs;
  return { ...sandbox, env: fill(sandbox.env), services, image, resources, buildTimeoutMs };
}

export function resolveSource(source: Source, options: Partial<Environment> = {}): Environment {
  const base: Environment =
    typeof source === "string" ? { image: { kind: "pull", reference: source } } : source;
  const given = Object.entries(options).filter(([, value]) => value !== undefined);
  return {
    ...base,
    ...Object.fromEntries(given),
    env: { ...base.env, ...options.env },
    resources: { ...base.resources, ...options.resources },
  };
}

/** The image alone, for a sandbox that nodes never warm, or whose variables may hold secrets. */
export function expectationOf(environment: Environment): Expectation {
  const { image, resources: _resources, buildTimeoutMs: setupMs, ...spec } = environment;
  const isImageAlone = spec.services || spec.command || Object.keys(spec.env ?? {}).length > 0;
  return { image, setupMs, sandbox: isImageAlone ? undefined : spec };
}

/** `given`, with what a node needs in order to run the environment. */
export function requirementsOf(
  { image, network = "public", laterNetworks = [] }: Environment,
  given: Requirements = {},
): Requirements {
  const modes = new Set([network, ...laterNetworks].map(modeOf));
  modes.delete("public");
  return requirementsFor(image, { ...(modes.size > 0 && { networks: [...modes] }), ...given });
}
