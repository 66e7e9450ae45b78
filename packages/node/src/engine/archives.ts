import { Agent, type AgentOptions, type IncomingMessage } from "node:http";
import { Readable } from "node:stream";
import { batched } from "@slotpool/protocol";
import Docker from "dockerode";
import { pack } from "tar-stream";
import { MAX_TIMER_MS } from "../util/waits.ts";
import { bulkGet } from "./bulk-get.ts";
import { type Engine, hasStatus } from "./engine.ts";
import { opaque } from "./opaque.ts";

/** Go's `os.ModeDir`. */
const FOLDER_BIT = 2 ** 31;
/** Go's `os.ModeType`, in which a regular file has no bit. */
const TYPE_BITS = 0x8f280000;

/** Its sockets queue chunks and send them together, where others would pause the source at each. */
const gathering = opaque(
  new Agent({
    keepAlive: true,
    timeout: 5000,
    writableHighWaterMark: 2 * 1024 * 1024,
  } as AgentOptions),
);

export interface PathStat {
  isFolder: boolean;
  isRegularFile: boolean;
  /** For a symbolic link, the absolute path at which it finally arrives. */
  linkTarget: string | undefined;
}

/** Undefined if the path, or the container, is missing. */
export async function statPath(
  engine: Engine,
  container: string,
  path: string,
  signal: AbortSignal,
): Promise<PathStat | undefined> {
  try {
    const reply: IncomingMessage = await engine.call(
      "look at a path",
      (docker, abortSignal) => docker.getContainer(container).infoArchive({ path, abortSignal }),
      { signal },
    );
    reply.resume();
    const encoded = String(reply.headers["x-docker-container-path-stat"]);
    const stat: { mode: number; linkTarget: string } = JSON.parse(
      Buffer.from(encoded, "base64").toString(),
    );
    return {
      isFolder: stat.mode >= FOLDER_BIT,
      isRegularFile: (stat.mode & TYPE_BITS) === 0,
      linkTarget: stat.linkTarget || undefined,
    };
  } catch (error) {
    if (hasStatus(error, 404)) return undefined;
    throw error;
  }
}

/** Takes as long as the archive is large, so the caller bounds it through `signal`. */
export async function putArchive(
  engine: Engine,
  container: string,
  { folder, archive }: { folder: string; archive: Readable },
  signal: AbortSignal,
): Promise<void> {
  await engine.call(
    "unpack files",
    (docker, abortSignal) =>
      forUploads(docker, container).putArchive(archive, { path: folder, abortSignal }),
    { signal, timeoutMs: MAX_TIMER_MS },
  );
}

function forUploads(docker: Docker, container: string): Docker.Container {
  const { socketPath } = docker.modem as { socketPath?: string };
  if (!socketPath) return docker.getContainer(container);
  return new Docker.Container(
    Object.create(docker.modem, { agent: { value: gathering } }),
    container,
  );
}

export async function getArchive(
  engine: Engine,
  container: string,
  path: string,
  signal: AbortSignal,
): Promise<Readable> {
  const route = `/containers/${container}/archive?path=${encodeURIComponent(path)}`;
  return engine.call(
    "pack files",
    async (docker, abortSignal) =>
      (await bulkGet(docker, route, abortSignal)) ??
      batched((await docker.getContainer(container).getArchive({ path, abortSignal })) as Readable),
    { signal },
  );
}

/** Makes absolute folders and their parents, with no help from the image. */
export async function makeFolders(
  engine: Engine,
  container: string,
  { folders, mode }: { folders: string[]; mode: number },
  signal: AbortSignal,
): Promise<void> {
  const archive = pack();
  for (const folder of folders) archive.entry({ name: folder.slice(1), type: "directory", mode });
  archive.finalize();
  await engine.call(
    "make folders",
    (docker, abortSignal) =>
      docker.getContainer(container).putArchive(Readable.from(archive), { path: "/", abortSignal }),
    { signal },
  );
}
