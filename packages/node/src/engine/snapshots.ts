import type Docker from "dockerode";
import type { Engine } from "./engine.ts";

const COMMIT_TIMEOUT_MS = 600_000;

export async function setPaused(engine: Engine, name: string, paused: boolean): Promise<void> {
  await engine.call(`${paused ? "pause" : "resume"} a container`, (docker, abortSignal) => {
    const container = docker.getContainer(name);
    return paused ? container.pause({ abortSignal }) : container.unpause({ abortSignal });
  });
}

/** Saves a container's files outside volumes, and its settings. `image` is REPOSITORY:TAG. */
export async function commit(engine: Engine, name: string, image: string): Promise<void> {
  const [repo, tag] = image.split(":");
  await engine.call(
    "save a container's files",
    (docker, abortSignal) =>
      docker.getContainer(name).commit({ repo, tag, pause: false, abortSignal }),
    { timeoutMs: COMMIT_TIMEOUT_MS },
  );
}

/** The images that carry `label`, given as `name=value`, which they have from their containers. */
export async function listLabelledImages(
  engine: Engine,
  label: string,
  signal: AbortSignal,
): Promise<{ names: string[]; labels: Record<string, string> }[]> {
  const query = { filters: JSON.stringify({ label: [label] }) };
  const options = { query, signal };
  const found = await engine.get<Docker.ImageInfo[]>("list images", "/images/json?", options);
  return found.map(({ RepoTags, Labels }) => ({ names: RepoTags ?? [], labels: Labels }));
}
