import type Docker from "dockerode";
import type { Engine } from "./engine.ts";

/** Leaves a running container on this one of the engine's own networks. Safe to repeat. */
export async function moveToNetwork(
  engine: Engine,
  container: string,
  network: "bridge" | "none",
): Promise<void> {
  const { NetworkSettings } = await engine.get<Docker.ContainerInspectInfo>(
    "inspect a container",
    `/containers/${container}/json`,
  );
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
