import { AllowedHost, type NetworkPolicy } from "@slotpool/protocol";
import { z } from "zod";
import {
  Cpus,
  check,
  Flag,
  numberFrom,
  parseToml,
  SecondsAsMs,
  SizeAsMiB,
  unknownKeys,
} from "../config-file.ts";
import { invalid, unsupported } from "../refusals.ts";

/** A key that is known, whatever it holds. */
const Any = z.unknown().optional();
const List = z.array(z.unknown()).default([]);
const Env = z.record(z.string().regex(/^[^=]+$/), z.string()).default({});
const User = z
  .union([z.string(), z.int().nonnegative()], "must be a user's name or id")
  .transform((user) => String(user) || undefined)
  .optional();

const Network = z.object({
  network_mode: z.enum(["public", "no-network", "allowlist"]).optional(),
  allowed_hosts: z.array(AllowedHost).max(256).optional(),
});

const Agent = Network.extend({ timeout_sec: SecondsAsMs.optional(), user: User });

const Environment = Network.extend({
  build_timeout_sec: SecondsAsMs.optional(),
  docker_image: z.string().trim().optional(),
  os: z
    .string()
    .toLowerCase()
    .pipe(z.enum(["linux", "windows"]))
    .optional(),
  cpus: Cpus.optional(),
  memory_mb: numberFrom(6, "must be a number of MiB, 6 or more").transform(Math.floor).optional(),
  memory: SizeAsMiB.optional(),
  storage_mb: Any,
  storage: Any,
  gpus: numberFrom(0, "must be a number of GPUs").optional(),
  gpu_types: Any,
  tpu: Any,
  workdir: z
    .string()
    .regex(/^(\/|$|[A-Za-z]:)/, "must be an absolute path")
    .optional(),
  env: Env,
  skills_dir: z.string().optional(),
  mcp_servers: List,
  healthcheck: Any,
  allow_internet: Flag.optional(),
  use_image_command: Flag.optional(),
});

const Service = z.string().default("main");
const ArtifactPath = z
  .string()
  .refine((path) => !path.split("/").includes(".."), 'must have no ".." in it');

const Artifact = z.preprocess(
  (artifact) => (typeof artifact === "string" ? { source: artifact } : artifact),
  z.object({
    source: ArtifactPath.min(1, "must not be empty"),
    destination: ArtifactPath.optional(),
    exclude: z.array(z.string()).default([]),
    service: Service,
  }),
);

const Hook = z.object({
  command: z.string(),
  timeout_sec: SecondsAsMs.default(60_000),
  user: User,
  service: Service,
});

const Verifier = Agent.extend({
  env: Env,
  environment_mode: z.enum(["shared", "separate"]).optional(),
  environment: Environment.optional(),
  collect: z.array(Hook).default([]),
});

const Solution = z.object({ env: Env });

const TABLES = { agent: Agent, verifier: Verifier, environment: Environment, solution: Solution };

const TaskToml = z.object({
  schema_version: Any,
  version: Any,
  source: Any,
  task: Any,
  metadata: Any,
  artifacts: z.array(Artifact).default([]),
  multi_step_reward_strategy: Any,
  steps: List,
  agent: Agent.prefault({}),
  verifier: Verifier.prefault({}),
  environment: Environment.prefault({}),
  solution: Solution.prefault({}),
});
type TaskToml = z.output<typeof TaskToml>;

export type HarborEnvironment = z.output<typeof Environment>;

/** task.toml, with its time limits in milliseconds. */
export interface HarborConfig extends TaskToml {
  warnings: string[];
}

/** Throws `unsupported_task` with every key that asks for what a sandbox cannot give. */
export function parseHarborConfig(text: string, path: string): HarborConfig {
  const data = parseToml(text, path) as Record<string, Record<string, unknown> | undefined>;
  const config = check(TaskToml, data, path);
  const contradiction = contradictionIn(config);
  if (contradiction) throw invalid(path, contradiction);
  const needs = unmetNeeds(config);
  if (needs.length > 0) throw unsupported(path, needs);

  // Harbor passes over unknown keys, so they cannot be errors here.
  const warnings = [
    ...unknownKeys(data, Object.keys(TaskToml.shape)),
    ...Object.entries(TABLES).flatMap(([name, { shape }]) =>
      unknownKeys(data[name], Object.keys(shape), `${name}.`),
    ),
    ...unknownKeys(
      data.verifier?.environment,
      Object.keys(Environment.shape),
      "verifier.environment.",
    ),
  ].map((sentence) => `${path}: ignoring the ${sentence}`);
  if (text.trim() === "") warnings.push(`${path}: is empty, so every setting has its default.`);
  return { ...config, warnings };
}

/** Undefined if the table names no mode. */
export function policyOf({
  network_mode,
  allowed_hosts = [],
  allow_internet,
}: z.output<typeof Network> & { allow_internet?: boolean }): NetworkPolicy | undefined {
  if (network_mode === "allowlist") return { allowedHosts: allowed_hosts };
  return network_mode ?? (allow_internet === false ? "no-network" : undefined);
}

function environmentsOf({ environment, verifier }: TaskToml): [string, HarborEnvironment][] {
  const environments: [string, HarborEnvironment][] = [["environment", environment]];
  if (verifier.environment) environments.push(["verifier.environment", verifier.environment]);
  return environments;
}

function contradictionIn(config: TaskToml): string | undefined {
  const { agent, verifier } = config;
  const environments = environmentsOf(config);
  for (const [name, { memory, memory_mb }] of environments) {
    if (memory !== undefined && memory_mb !== undefined && memory !== memory_mb) {
      return `"${name}.memory" and "${name}.memory_mb" differ. Keep one.`;
    }
  }
  for (const [name, table] of [...environments, ...Object.entries({ agent, verifier })]) {
    if (table.allowed_hosts?.length && table.network_mode !== "allowlist") {
      return `"${name}.allowed_hosts" needs network_mode = "allowlist" beside it. Add that.`;
    }
  }
  if (verifier.environment && verifier.environment_mode === "shared") {
    return 'a "shared" verifier has no [verifier.environment]. Remove one or the other.';
  }
  return undefined;
}

function unmetNeeds(config: TaskToml): string[] {
  const { steps, artifacts, verifier } = config;
  const needs: [string, unknown][] = [
    ["several steps (steps)", steps.length > 0],
    [
      "collecting from another container (artifacts, verifier.collect)",
      [...artifacts, ...verifier.collect].some(({ service }) => service !== "main"),
    ],
    ...environmentsOf(config).flatMap(([name, environment]): [string, unknown][] => [
      [`Windows containers (${name}.os)`, environment.os === "windows"],
      [`GPUs (${name}.gpus)`, environment.gpus],
      [`TPUs (${name}.tpu)`, environment.tpu],
      [`health checks (${name}.healthcheck)`, environment.healthcheck],
      [`MCP servers (${name}.mcp_servers)`, environment.mcp_servers.length > 0],
      [`skills (${name}.skills_dir)`, environment.skills_dir],
      [`the image's own command (${name}.use_image_command)`, environment.use_image_command],
    ]),
  ];
  return needs.flatMap(([need, isNeeded]) => (isNeeded ? [need] : []));
}
