import { readdirSync } from "node:fs";
import { STOCK_IMAGE, STOCK_LOGS } from "../compose/interpolate.ts";
import { type Build, readService, type Service } from "../compose/service.ts";
import { instructionFrom } from "../instruction.ts";
import { TaskFiles } from "../pack/task-files.ts";
import { invalid, unsupported } from "../refusals.ts";
import type { TaskFolder } from "../task-folder.ts";
import type { Draft, DraftImage } from "../task-source.ts";
import { type HarborConfig, parseHarborConfig } from "./harbor-config.ts";

const COMPOSE_FILE = "environment/docker-compose.yaml";
const DOCKERFILE = "environment/Dockerfile";
const TEST_SCRIPT = "tests/test.sh";
const SOLUTION_SCRIPT = "solution/solve.sh";

const UNSUPPORTED_FILES = {
  "trajectory.json": "earlier context for the agent",
  "tests/.harborignore": "ignore rules for tests",
  "solution/.harborignore": "ignore rules for solutions",
};

export function readHarborTask(folder: TaskFolder): Draft {
  const config = parseHarborConfig(folder.readText("task.toml"), folder.where("task.toml"));
  const { agent, verifier, environment } = config;
  for (const [file, need] of Object.entries(UNSUPPORTED_FILES)) {
    if (folder.has(file)) throw unsupported(folder.where(file), [need]);
  }
  const service = folder.has(COMPOSE_FILE) ? readMainService(folder, config) : undefined;
  folder.require("instruction.md", "tell the agent what to do");
  folder.require(TEST_SCRIPT, "grade the task");
  const hasSolution = folder.has(SOLUTION_SCRIPT);

  const origin = imageOrigin(folder, config, service);
  const build = typeof origin === "string" ? undefined : origin;
  const files = new TaskFiles(folder, {
    config: "task.toml",
    build,
    testScript: TEST_SCRIPT,
    solutionScript: hasSolution ? SOLUTION_SCRIPT : undefined,
  });
  const platform = service?.platform;
  const image: DraftImage =
    typeof origin === "string"
      ? { kind: "pull", reference: origin, platform }
      : { kind: "build", ...origin, context: () => files.context(origin), platform };
  const uploadsEnvironment = !service && !folder.has(DOCKERFILE) && hasEnvironmentFiles(folder);

  return {
    name: folder.name,
    format: "harbor",
    instruction: instructionFrom(folder.readText("instruction.md"), folder.where("instruction.md")),
    image,
    resources: {
      cpus: service?.resources.cpus ?? environment.cpus,
      memoryMiB: service?.resources.memoryMiB ?? environment.memory_mb ?? environment.memory,
    },
    sandbox: {
      workdir: environment.workdir || service?.workdir,
      env: { ...service?.env, ...environment.env },
      command: service?.command,
      network: config.isOffline || service?.isOffline ? "no-network" : undefined,
    },
    setup: uploadsEnvironment ? { files: () => files.uploaded("environment") } : {},
    agentUser: agent.user,
    timeLimits: {
      setupMs: environment.build_timeout_sec,
      agentMs: agent.timeout_sec,
      verifierMs: verifier.timeout_sec,
    },
    verifier: {
      kind: "reward-file",
      files: () => files.program(TEST_SCRIPT, "tests"),
      entry: "test.sh",
      env: verifier.env,
      user: verifier.user,
    },
    solution: hasSolution
      ? {
          files: () => files.program(SOLUTION_SCRIPT, "solution"),
          entry: "solve.sh",
          env: config.solution.env,
        }
      : null,
    warnings: [...config.warnings, ...files.warnings],
  };
}

function hasEnvironmentFiles(folder: TaskFolder): boolean {
  return folder.has("environment") && readdirSync(folder.resolve("environment")).length > 0;
}

/** The name of an image to pull, or how to build one. */
function imageOrigin(
  folder: TaskFolder,
  { environment }: HarborConfig,
  service: Service | undefined,
): string | Build {
  if (environment.docker_image) return service?.image ?? environment.docker_image;
  if (service?.build) return service.build;
  if (folder.has(DOCKERFILE)) return { context: "environment", dockerfile: "Dockerfile" };
  if (service?.image) return service.image;
  throw invalid(
    folder.where(DOCKERFILE),
    'no such file. Add it, or name an image as "docker_image" under [environment] in task.toml.',
  );
}

function readMainService(folder: TaskFolder, { environment, isOffline }: HarborConfig): Service {
  const memoryMiB = environment.memory_mb ?? environment.memory;
  const service = readService(folder, COMPOSE_FILE, {
    // Compose files written for SETA, or for earlier versions of Harbor, use these two.
    TEST_DIR: "/tests",
    NETWORK_MODE: isOffline ? "none" : "bridge",
    ...environment.env,
    CONTEXT_DIR: folder.where("environment"),
    MAIN_IMAGE_NAME: STOCK_IMAGE,
    PREBUILT_IMAGE_NAME: environment.docker_image ?? "",
    CPUS: String(environment.cpus ?? ""),
    MEMORY: memoryMiB === undefined ? "" : `${memoryMiB}M`,
    HOST_VERIFIER_LOGS_PATH: STOCK_LOGS,
    HOST_AGENT_LOGS_PATH: STOCK_LOGS,
    HOST_ARTIFACTS_PATH: STOCK_LOGS,
    ENV_VERIFIER_LOGS_PATH: "/logs/verifier",
    ENV_AGENT_LOGS_PATH: "/logs/agent",
    ENV_ARTIFACTS_PATH: "/logs/artifacts",
  });
  if (service.name === "main") return service;
  // Harbor lays the file over one that defines "main", so any other name is a second container.
  throw unsupported(folder.where(COMPOSE_FILE), [`several containers (main, ${service.name})`]);
}
