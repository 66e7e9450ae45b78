import type { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import type Docker from "dockerode";
import type { Engine } from "./engine.ts";

export interface HolderSpec {
  name: string;
  image: string;
  hostname: string;
  command: string;
  labels: Record<string, string>;
}

export interface HolderState {
  id: string;
  /** 0 unless it runs. */
  pid: number;
  addresses: string[];
  /** The ranges of its bridge. */
  subnets: string[];
  gateway: string;
  /** The engine's files, which it mounts into each container that joins this one's network. */
  paths: { hosts: string; resolvConf: string; hostname: string };
}

export async function importImage(engine: Engine, name: string, tar: Readable): Promise<void> {
  await engine.call("import an image", async (docker, abortSignal) =>
    text(await docker.importImage(tar, { repo: name, abortSignal })),
  );
}

/** On the default bridge, which takes no range from the engine's few. */
export async function createHolder(engine: Engine, spec: HolderSpec): Promise<void> {
  const options: Docker.ContainerCreateOptions = {
    name: spec.name,
    Image: spec.image,
    Cmd: [spec.command],
    Hostname: spec.hostname,
    Labels: spec.labels,
    User: "65534:65534",
    // As pid 1 it ignores SIGTERM, which would hold up the engine's shutdown.
    StopSignal: "SIGKILL",
    HostConfig: {
      NetworkMode: "bridge",
      Init: false,
      IpcMode: "none",
      CapDrop: ["ALL"],
      ReadonlyRootfs: true,
      LogConfig: { Type: "none", Config: {} },
      // Closed connections would keep their ports from the next sandbox, and tell it of their peers.
      Sysctls: { "net.ipv4.tcp_max_tw_buckets": "0", "net.ipv4.tcp_no_metrics_save": "1" },
    },
  };
  await engine.call("create a network's holder", (docker, abortSignal) =>
    docker.createContainer({ ...options, abortSignal }),
  );
}

export async function inspectHolder(engine: Engine, name: string): Promise<HolderState> {
  const found = await inspect(engine, name);
  const bridge = found.NetworkSettings.Networks.bridge;
  const own = [
    { address: bridge?.IPAddress, bits: bridge?.IPPrefixLen },
    { address: bridge?.GlobalIPv6Address, bits: bridge?.GlobalIPv6PrefixLen },
  ].filter((each): each is { address: string; bits: number } => Boolean(each.address));
  return {
    id: found.Id,
    pid: found.State.Pid,
    addresses: own.map(({ address }) => address),
    subnets: own.map(({ address, bits }) => `${address}/${bits}`),
    gateway: bridge?.Gateway ?? "",
    paths: {
      hosts: found.HostsPath,
      resolvConf: found.ResolvConfPath,
      hostname: found.HostnamePath,
    },
  };
}

/** Leaves a running container on this one of the engine's own networks. Safe to repeat. */
export async function moveToNetwork(
  engine: Engine,
  container: string,
  network: "bridge" | "none",
): Promise<void> {
  const { NetworkSettings } = await inspect(engine, container);
  const present = Object.keys(NetworkSettings.Networks);
  for (const name of present.filter((each) => each !== network)) {
    await engine.call("disconnect a container", (docker) =>
      docker.getNetwork(name).disconnect({ Container: container }),
    );
  }
  // With no network at all it is as cut off as on "none".
  if (network === "none" || present.includes(network)) return;
  await engine.call("connect a container", (docker) =>
    docker.getNetwork(network).connect({ Container: container }),
  );
}

function inspect(engine: Engine, container: string): Promise<Docker.ContainerInspectInfo> {
  return engine.get("inspect a container", `/containers/${container}/json`);
}
