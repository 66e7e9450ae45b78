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
  allowed_hosts: List,
});

const Agent = Network.extend({ timeout_sec: SecondsAsMs.optional(), user: User });

const Verifier = Agent.extend({
  env: Env,
  environment_mode: z.enum(["shared", "separate"]).optional(),
  environment: Any,
  collect: List,
});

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

const Solution = z.object({ env: Env });

const TABLES = { agent: Agent, verifier: Verifier, environment: Environment, solution: Solution };

const TaskToml = z.object({
  schema_version: Any,
  version: Any,
  source: Any,
  task: Any,
  metadata: Any,
  artifacts: Any,
  multi_step_reward_strategy: Any,
  steps: List,
  agent: Agent.prefault({}),
  verifier: Verifier.prefault({}),
  environment: Environment.prefault({}),
  solution: Solution.prefault({}),
});
type TaskToml = z.output<typeof TaskToml>;

/** task.toml, with its time limits in milliseconds. */
export interface HarborConfig extends TaskToml {
  isOffline: boolean;
  warnings: string[];
}

/** Throws `unsupported_task` with every key that asks for what a sandbox cannot give. */
export function parseHarborConfig(text: string, path: string): HarborConfig {
  const data = parseToml(text, path) as Record<string, unknown>;
  const config = check(TaskToml, data, path);
  const { memory, memory_mb, network_mode, allow_internet } = config.environment;
  if (memory !== undefined && memory_mb !== undefined && memory !== memory_mb) {
    throw invalid(path, '"environment.memory" and "environment.memory_mb" differ. Keep one.');
  }
  const network = network_mode ?? (allow_internet === false ? "no-network" : "public");
  const needs = unmetNeeds(config, network);
  if (needs.length > 0) throw unsupported(path, needs);

  // Harbor passes over unknown keys, so they cannot be errors here.
  const warnings = [
    ...unknownKeys(data, Object.keys(TaskToml.shape)),
    ...Object.entries(TABLES).flatMap(([name, { shape }]) =>
      unknownKeys(data[name], Object.keys(shape), `${name}.`),
    ),
  ].map((sentence) => `${path}: ignoring the ${sentence}`);
  if (text.trim() === "") warnings.push(`${path}: is empty, so every setting has its default.`);
  return { ...config, isOffline: network === "no-network", warnings };
}

function unmetNeeds({ steps, agent, verifier, environment }: TaskToml, network: string): string[] {
  const stages = [agent, verifier];
  const needs = {
    "several steps (steps)": steps.length > 0,
    "Windows containers (environment.os)": environment.os === "windows",
    "GPUs (environment.gpus)": environment.gpus,
    "TPUs (environment.tpu)": environment.tpu,
    "health checks (environment.healthcheck)": environment.healthcheck,
    "MCP servers (environment.mcp_servers)": environment.mcp_servers.length > 0,
    "skills (environment.skills_dir)": environment.skills_dir,
    "the image's own command (environment.use_image_command)": environment.use_image_command,
    "a network allowlist (network_mode, allowed_hosts)": [environment, ...stages].some(
      (table) => table.network_mode === "allowlist" || table.allowed_hosts.length > 0,
    ),
    "a network mode for one stage (agent.network_mode, verifier.network_mode)": stages.some(
      (stage) => (stage.network_mode ?? network) !== network,
    ),
    "a separate verifier (verifier.environment_mode, verifier.environment)":
      verifier.environment_mode === "separate" || verifier.environment,
    "collect hooks (verifier.collect)": verifier.collect.length > 0,
  };
  return Object.entries(needs).flatMap(([need, isNeeded]) => (isNeeded ? [need] : []));
}
