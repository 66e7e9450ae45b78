import { type Privileges, type ServiceSettings, TOOLKIT_FOLDER } from "@slotpool/protocol";
import type Docker from "dockerode";
import { type CallOptions, type Engine, hasStatus } from "./engine.ts";
import { variablesOf } from "./images.ts";

/** A volume by its name, or a file in one by its path on the engine's machine. */
export type SharedMount = { target: string; readOnly: boolean } & (
  | { volume: string; takesImageFiles: boolean }
  | { file: string }
);

/** For a container that has a network of its own. `aliases` are its names on the first. */
export type Naming = Pick<ServiceSettings, "hostname" | "extraHosts"> & { aliases?: string[] };

type Tuning = Pick<
  ServiceSettings,
  | "entrypoint"
  | "user"
  | "isInteractive"
  | "hasReadOnlyRoot"
  | "droppedCapabilities"
  | "noNewPrivileges"
  | "sharedMemoryMiB"
  | "tmpfs"
>;

export interface ContainerSpec extends Tuning {
  name: string;
  image: string;
  /** By default, the image's. */
  command?: string[];
  workdir: string;
  env: Record<string, string>;
  labels: Record<string, string>;
  /** Whether Docker's init is pid 1. */
  init: boolean;
  /** Whether the image's entrypoint is left out. */
  skipsEntrypoint?: boolean;
  /** Whether the main process reads from the first who attaches. */
  takesInput?: boolean;
  networkMode: string;
  naming?: Naming;
  mounts?: SharedMount[];
  /** Paths that get volumes without the image's files. */
  emptyVolumes?: string[];
  /** The volume to mount, read-only, at `TOOLKIT_FOLDER`. */
  toolkitVolume?: string | undefined;
  privileges?: Privileges;
  runtime?: string | undefined;
  cpus: number;
  /** False for an engine that would refuse a limit on CPU time. */
  hasQuota: boolean;
  /** By default, all. */
  cores?: number[];
  memoryMiB: number;
  pidLimit: number;
  /** The most in one file. */
  maxFileBytes?: number | undefined;
  /** The most in its writable layer. An engine whose disk has no quotas refuses it. */
  maxLayerBytes?: number | undefined;
}

export type Placement = Pick<
  ContainerSpec,
  "labels" | "cpus" | "memoryMiB" | "pidLimit" | "runtime" | "hasQuota"
>;

export interface ContainerState {
  running: boolean;
  paused: boolean;
  exitCode: number;
  outOfMemory: boolean;
  /** Stays true if it is started again. */
  hasStopped: boolean;
  env: Record<string, string>;
  /** Where it has volumes, outer ones first. */
  volumes: string[];
  /** On the engine's machine: its writable layer, all else that it can write, and its pid 1. */
  storage: { layer: string | undefined; paths: string[]; pid: number };
}

export async function createContainer(engine: Engine, spec: ContainerSpec): Promise<void> {
  const { maxFileBytes, maxLayerBytes, entrypoint, naming, sharedMemoryMiB } = spec;
  const memoryBytes = spec.memoryMiB * 2 ** 20;
  const body: Docker.ContainerCreateOptions = {
    Image: spec.image,
    Entrypoint: spec.skipsEntrypoint || entrypoint?.length === 0 ? [""] : entrypoint,
    Cmd: spec.command,
    User: spec.user,
    Hostname: naming?.hostname,
    Tty: spec.isInteractive,
    OpenStdin: spec.takesInput || spec.isInteractive,
    StdinOnce: spec.takesInput,
    WorkingDir: spec.workdir,
    Env: Object.entries(spec.env).map(([name, value]) => `${name}=${value}`),
    Labels: spec.labels,
    Healthcheck: { Test: ["NONE"] },
    NetworkingConfig: naming?.aliases && {
      EndpointsConfig: { [spec.networkMode]: { Aliases: naming.aliases } },
    },
    HostConfig: {
      Init: spec.init,
      ExtraHosts: naming?.extraHosts?.map(({ name, address }) => `${name}:${address}`),
      ReadonlyRootfs: spec.hasReadOnlyRoot,
      SecurityOpt: spec.noNewPrivileges ? ["no-new-privileges"] : undefined,
      ShmSize: sharedMemoryMiB && sharedMemoryMiB * 2 ** 20,
      Tmpfs: spec.tmpfs,
      Runtime: spec.runtime,
      NetworkMode: spec.networkMode,
      NanoCpus: spec.hasQuota ? Math.round(spec.cpus * 1e9) : undefined,
      CpusetCpus: spec.cores?.join(","),
      Memory: memoryBytes,
      MemorySwap: memoryBytes,
      PidsLimit: spec.pidLimit,
      Ulimits: maxFileBytes
        ? [{ Name: "fsize", Soft: maxFileBytes, Hard: maxFileBytes }]
        : undefined,
      StorageOpt: maxLayerBytes ? { size: String(maxLayerBytes) } : undefined,
      ...reachOf(spec),
      LogConfig: { Type: "none", Config: {} },
    },
  };
  await engine.call("create a container", (docker, abortSignal) => {
    // Given plain options, dockerode repeats all of them in the URL, secret variables included.
    const options = { _query: { name: spec.name }, _body: body, abortSignal };
    return docker.createContainer(options);
  });
}

function reachOf(spec: ContainerSpec): Docker.HostConfig {
  const { privileges = {}, emptyVolumes = [], toolkitVolume } = spec;
  const { privileged, mounts = [], namespaces = [], devices = [], capabilities = [] } = privileges;
  const binds = mounts.map(({ source, target, readOnly }) => ({
    Type: "bind",
    Source: source,
    Target: target,
    ReadOnly: readOnly,
  }));
  const volumes = emptyVolumes.map((Target) => ({
    Type: "volume",
    Target,
    VolumeOptions: { NoCopy: true },
  }));
  const shared = (spec.mounts ?? []).map((mount) => ({
    Target: mount.target,
    ReadOnly: mount.readOnly,
    ...("file" in mount
      ? { Type: "bind", Source: mount.file }
      : {
          Type: "volume",
          Source: mount.volume,
          VolumeOptions: { NoCopy: !mount.takesImageFiles },
        }),
  }));
  const toolkit = toolkitVolume && {
    Type: "volume",
    Source: toolkitVolume,
    Target: TOOLKIT_FOLDER,
    ReadOnly: true,
    VolumeOptions: { NoCopy: true },
  };
  return {
    Privileged: privileged,
    CapAdd: capabilities,
    CapDrop: [
      ...(capabilities.includes("NET_RAW") ? [] : ["NET_RAW"]),
      ...(spec.droppedCapabilities ?? []),
    ],
    IpcMode: namespaces.includes("ipc") ? "host" : "private",
    UTSMode: namespaces.includes("uts") ? "host" : undefined,
    Devices: devices.map((path) => ({
      PathOnHost: path,
      PathInContainer: path,
      CgroupPermissions: "rwm",
    })),
    Mounts: [...binds, ...volumes, ...shared, ...(toolkit ? [toolkit] : [])] as Docker.MountConfig,
  };
}

export async function startContainer(engine: Engine, name: string): Promise<void> {
  await engine.call("start a container", (docker, abortSignal) =>
    docker.getContainer(name).start({ abortSignal }),
  );
}

export async function moveToCores(engine: Engine, name: string, cores: number[]): Promise<void> {
  await engine.call("move a container to other cores", (docker, abortSignal) =>
    docker.getContainer(name).update({ CpusetCpus: cores.join(","), abortSignal }),
  );
}

/** Undefined if there is no such container. */
export async function inspectContainer(
  engine: Engine,
  name: string,
  options: CallOptions,
): Promise<ContainerState | undefined> {
  try {
    const found = await engine.get<Docker.ContainerInspectInfo>(
      "inspect a container",
      `/containers/${name}/json`,
      options,
    );
    const { State, Config, GraphDriver, HostsPath, ResolvConfPath, HostnamePath } = found;
    const { Running: running, Paused: paused, ExitCode: exitCode, OOMKilled: outOfMemory } = State;
    const hasStopped = Date.parse(State.FinishedAt) > 0;
    const env = variablesOf(Config.Env);
    const mounts = found.Mounts.filter(
      ({ Name, Destination }) => Name && Destination !== TOOLKIT_FOLDER,
    );
    const volumes = mounts.map(({ Destination }) => Destination).sort();
    const paths = [...mounts.map(({ Source }) => Source), HostsPath, ResolvConfPath, HostnamePath];
    const layer = (GraphDriver?.Data as { UpperDir?: string } | null)?.UpperDir;
    const storage = { layer, paths: paths.filter(Boolean), pid: State.Pid };
    return { running, paused, exitCode, outOfMemory, hasStopped, env, volumes, storage };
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

/** How many processes and threads a container has, and may have. */
export async function pidsOf(
  engine: Engine,
  name: string,
  options: CallOptions,
): Promise<{ current?: number; limit?: number }> {
  const path = `/containers/${name}/stats?`;
  const query = { stream: false, "one-shot": true };
  const stats = await engine.get<{ pids_stats?: object }>("count processes", path, {
    ...options,
    query,
  });
  return stats.pids_stats ?? {};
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
