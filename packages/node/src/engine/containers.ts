import type Docker from "dockerode";
import { type CallOptions, type Engine, hasStatus } from "./engine.ts";
import { variablesOf } from "./images.ts";

export interface ContainerSpec {
  name: string;
  image: string;
  command: string[];
  workdir: string;
  env: Record<string, string>;
  labels: Record<string, string>;
  /** Whether Docker's init is pid 1. */
  init: boolean;
  network: boolean;
  cpus: number;
  memoryMiB: number;
  pidLimit: number;
}

export type Placement = Pick<ContainerSpec, "labels" | "cpus" | "memoryMiB" | "pidLimit">;

export interface ContainerState {
  running: boolean;
  paused: boolean;
  exitCode: number;
  outOfMemory: boolean;
  /** Stays true if it is started again. */
  hasStopped: boolean;
  env: Record<string, string>;
}

export async function createContainer(engine: Engine, spec: ContainerSpec): Promise<void> {
  const memoryBytes = spec.memoryMiB * 2 ** 20;
  const body: Docker.ContainerCreateOptions = {
    Image: spec.image,
    Cmd: spec.command,
    WorkingDir: spec.workdir,
    Env: Object.entries(spec.env).map(([name, value]) => `${name}=${value}`),
    Labels: spec.labels,
    Healthcheck: { Test: ["NONE"] },
    HostConfig: {
      Init: spec.init,
      NetworkMode: spec.network ? "bridge" : "none",
      NanoCpus: Math.round(spec.cpus * 1e9),
      Memory: memoryBytes,
      MemorySwap: memoryBytes,
      PidsLimit: spec.pidLimit,
      CapDrop: ["NET_RAW"],
      LogConfig: { Type: "none", Config: {} },
    },
  };
  await engine.call("create a container", (docker, abortSignal) => {
    // Given plain options, dockerode repeats all of them in the URL, secret variables included.
    const options = { _query: { name: spec.name }, _body: body, abortSignal };
    return docker.createContainer(options);
  });
}

export async function startContainer(engine: Engine, name: string): Promise<void> {
  await engine.call("start a container", (docker, abortSignal) =>
    docker.getContainer(name).start({ abortSignal }),
  );
}

/** Undefined if there is no such container. */
export async function inspectContainer(
  engine: Engine,
  name: string,
  options: CallOptions,
): Promise<ContainerState | undefined> {
  try {
    const { State, Config } = await engine.get<Docker.ContainerInspectInfo>(
      "inspect a container",
      `/containers/${name}/json`,
      options,
    );
    const { Running: running, Paused: paused, ExitCode: exitCode, OOMKilled: outOfMemory } = State;
    const hasStopped = Date.parse(State.FinishedAt) > 0;
    return { running, paused, exitCode, outOfMemory, hasStopped, env: variablesOf(Config.Env) };
  } catch (error) {
    if (hasStatus(error, 404)) return undefined;
    throw error;
  }
}

/** The size of the files that a container has written, outside volumes. The engine walks them all. */
export async function writtenBytes(
  engine: Engine,
  name: string,
  options: CallOptions,
): Promise<number> {
  const path = `/containers/${name}/json?`;
  const query = { size: true };
  const { SizeRw = 0 } = await engine.get<{ SizeRw?: number }>("measure a container", path, {
    ...options,
    query,
  });
  return SizeRw;
}

/** Kills and removes a container with its anonymous volumes. One that is gone already is fine. */
export async function removeContainer(
  engine: Engine,
  name: string,
  signal?: AbortSignal,
): Promise<void> {
  try {
    await engine.call(
      "remove a container",
      (docker, abortSignal) => {
        const options = { force: true, v: true, abortSignal };
        return docker.getContainer(name).remove(options);
      },
      { signal },
    );
  } catch (error) {
    if (!hasStatus(error, 404)) throw error;
  }
}

/** The containers, running or not, that carry `label`, given as `name=value`. */
export async function listContainers(
  engine: Engine,
  label: string,
  signal?: AbortSignal,
): Promise<{ id: string; labels: Record<string, string> }[]> {
  const found = await engine.call(
    "list containers",
    (docker, abortSignal) =>
      docker.listContainers({ all: true, filters: { label: [label] }, abortSignal }),
    { signal },
  );
  return found.map(({ Id, Labels }) => ({ id: Id, labels: Labels }));
}
