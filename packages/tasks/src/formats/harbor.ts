import { posix } from "node:path";
import type { Collection, Resources } from "@slotpool/protocol";
import { instructionFrom } from "../instruction.ts";
import { unsupported } from "../refusals.ts";
import type { TaskFolder } from "../task-folder.ts";
import type { Draft } from "../task-source.ts";
import { type HarborConfig, parseHarborConfig, policyOf } from "./harbor-config.ts";
import {
  definesImage,
  type HarborSandbox,
  readHarborSandbox,
  SOLUTION_SCRIPT,
  TEST_SCRIPT,
} from "./harbor-sandbox.ts";

const ARTIFACTS_FOLDER = "/logs/artifacts";

const UNSUPPORTED_FILES = {
  "trajectory.json": "earlier context for the agent",
  "tests/.harborignore": "ignore rules for tests",
  "solution/.harborignore": "ignore rules for solutions",
};

export function readHarborTask(folder: TaskFolder): Draft {
  const path = folder.where("task.toml");
  const config = parseHarborConfig(folder.readText("task.toml"), path);
  const { agent, verifier, environment } = config;
  for (const [file, need] of Object.entries(UNSUPPORTED_FILES)) {
    if (folder.has(file)) throw unsupported(folder.where(file), [need]);
  }
  const separate = readSeparateVerifier(folder, config);
  const main = readHarborSandbox(folder, {
    home: "environment",
    settings: environment,
    stageNetworks: separate ? [policyOf(agent)] : [policyOf(agent), policyOf(verifier)],
  });
  folder.require("instruction.md", "tell the agent what to do");
  if (!separate?.holdsTests) folder.require(TEST_SCRIPT, "grade the task");
  const { files } = main;
  const stageNetworks = {
    agent: main.isCutOff ? undefined : policyOf(agent),
    verifier: (separate ?? main).isCutOff ? undefined : policyOf(verifier),
  };
  const { resources, warnings } = roomForBoth(main.resources, separate?.resources ?? {}, path);

  return {
    name: folder.name,
    format: "harbor",
    instruction: instructionFrom(folder.readText("instruction.md"), folder.where("instruction.md")),
    image: main.image,
    resources,
    sandbox: main.sandbox,
    stageNetworks: stageNetworks.agent || stageNetworks.verifier ? stageNetworks : undefined,
    setup: main.upload ? { files: main.upload } : {},
    agentUser: agent.user,
    timeLimits: {
      setupMs: environment.build_timeout_sec,
      agentMs: agent.timeout_sec,
      verifierMs: verifier.timeout_sec,
    },
    collect: collectionOf(config, separate !== undefined, path),
    verifier: {
      kind: "reward-file",
      files: () => (separate?.holdsTests ? [] : files.program(TEST_SCRIPT, "tests")),
      entry: "test.sh",
      env: verifier.env,
      user: verifier.user,
    },
    separateVerifier: separate && {
      image: separate.image,
      sandbox: separate.sandbox,
      files: separate.upload,
      holdsTests: separate.holdsTests,
    },
    solution: folder.has(SOLUTION_SCRIPT)
      ? {
          files: () => files.program(SOLUTION_SCRIPT, "solution"),
          entry: "solve.sh",
          env: config.solution.env,
        }
      : null,
    warnings: [...config.warnings, ...files.warnings, ...warnings],
  };
}

/** Its image is the one that it names, or else built from tests/, or else the agent's. */
function readSeparateVerifier(
  folder: TaskFolder,
  { verifier, environment }: HarborConfig,
): (HarborSandbox & { holdsTests: boolean }) | undefined {
  if (!verifier.environment && verifier.environment_mode !== "separate") return undefined;
  const named = verifier.environment?.docker_image;
  const holdsTests = Boolean(named) || definesImage(folder, "tests");
  const sandbox = readHarborSandbox(folder, {
    home: holdsTests ? "tests" : "environment",
    settings: {
      ...(verifier.environment ?? environment),
      docker_image: holdsTests ? named : environment.docker_image,
    },
    stageNetworks: [policyOf(verifier)],
  });
  return { ...sandbox, holdsTests };
}

/** The verifier follows the agent in one slot, whose limits are set when it is leased. */
function roomForBoth(
  agent: Resources,
  verifier: Resources,
  path: string,
): { resources: Resources; warnings: string[] } {
  const warnings: string[] = [];
  const larger = (key: keyof Resources, name: string): number | undefined => {
    const [own, other] = [agent[key], verifier[key]];
    if (own === undefined && other !== undefined) {
      warnings.push(
        `${path}: the verifier shares the agent's limits, so it gets the node's default for ` +
          `${name}. State environment.${name} too.`,
      );
    }
    return own && Math.max(own, other ?? 0);
  };
  const resources = { cpus: larger("cpus", "cpus"), memoryMiB: larger("memoryMiB", "memory_mb") };
  return { resources, warnings };
}

function collectionOf(
  { artifacts, verifier }: HarborConfig,
  isSeparate: boolean,
  path: string,
): Collection | undefined {
  if (!isSeparate && artifacts.length === 0 && verifier.collect.length === 0) return undefined;
  const listed = artifacts.map(({ source, destination, exclude }) => ({
    source: posix.normalize(source).replace(/(.)\/$/, "$1"),
    destination: destination || source,
    exclude,
  }));
  const overTests = listed.find(({ source }) => /^\/(tests(\/|$)|$)/.test(source));
  if (isSeparate && overTests) {
    throw unsupported(path, [`the artifact "${overTests.source}", which would replace the tests`]);
  }
  if (!listed.some(({ source }) => source === ARTIFACTS_FOLDER)) {
    listed.unshift({ source: ARTIFACTS_FOLDER, destination: ARTIFACTS_FOLDER, exclude: [] });
  }
  return {
    hooks: verifier.collect.map(({ command, timeout_sec, user }) => ({
      command,
      timeoutMs: timeout_sec,
      user,
    })),
    artifacts: listed,
  };
}
