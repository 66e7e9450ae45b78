import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { mkdir, mkdtemp, readdir, rm, stat } from "node:fs/promises";
import { connect, createServer, type Server } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { messageOf, SlotpoolError } from "@slotpool/protocol";

const PREFIX = "slotpool-runner-";
/** macOS allows a socket's path 103 bytes. */
const MAX_SOCKET_PATH_BYTES = 100;
/** Longer than any attempt lives. */
const ABANDONED_AFTER_MS = 2 * 86_400_000;
/** With this many folders still being removed, a new attempt waits. */
const MAX_REMOVALS = 64;

/**
 * A runner's folder for its attempts. A socket listens in it for as long as the runner lives,
 * paused or not, so another runner can tell a killed one's folder whatever became of its pid.
 */
export class Workspace {
  private readonly removals = new Set<Promise<unknown>>();

  private constructor(
    private readonly folder: string,
    private readonly beacon: Server,
  ) {}

  static async open(): Promise<Workspace> {
    const beacon = createServer((socket) => socket.destroy()).unref();
    let folder: string;
    try {
      folder = await mkdtemp(join(tmpdir(), PREFIX));
    } catch (error) {
      throw new SlotpoolError(
        "invalid_config",
        `Cannot make a folder in ${tmpdir()} (${messageOf(error)}). Set TMPDIR to one with room.`,
      );
    }
    const path = beaconOf(folder);
    // Where no socket can be made, the folder's age is all that others go by.
    if (path) await once(beacon.listen(path), "listening").catch(() => {});
    return new Workspace(folder, beacon);
  }

  /** Makes the runner's own folder again, if a cleaner of temporary files has taken it. */
  async newFolder(): Promise<string> {
    if (this.removals.size >= MAX_REMOVALS) await Promise.race(this.removals);
    const folder = join(this.folder, `attempt-${randomUUID()}`);
    await mkdir(folder, { recursive: true, mode: 0o700 });
    return folder;
  }

  /** Removes an attempt's folder without holding up the next job, whose slot is granted by now. */
  discard(folder: string): void {
    // What cannot be removed now goes with the runner's own folder.
    const removal: Promise<unknown> = remove(folder)
      .catch(() => {})
      .then(() => this.removals.delete(removal));
    this.removals.add(removal);
  }

  /** Never throws: what cannot be removed, such as another user's folder, is not ours to remove. */
  async removeLeftovers(): Promise<void> {
    for (const name of await readdir(tmpdir()).catch(() => [])) {
      const folder = join(tmpdir(), name);
      if (!name.startsWith(PREFIX) || folder === this.folder) continue;
      if (await isAbandoned(folder)) await remove(folder).catch(() => {});
    }
  }

  async close(): Promise<void> {
    this.beacon.close();
    await Promise.all(this.removals);
    await remove(this.folder);
  }
}

const remove = (folder: string): Promise<void> => rm(folder, { recursive: true, force: true });

function beaconOf(folder: string): string | undefined {
  const path = join(folder, "alive");
  return Buffer.byteLength(path) <= MAX_SOCKET_PATH_BYTES ? path : undefined;
}

async function isAbandoned(folder: string): Promise<boolean> {
  const path = beaconOf(folder);
  const refusal = path ? await knock(path) : "ENOENT";
  if (refusal !== "ENOENT") return refusal === "ECONNREFUSED";
  const stats = await stat(folder).catch(() => undefined);
  return stats !== undefined && Date.now() - stats.mtimeMs > ABANDONED_AFTER_MS;
}

/** The code of the error, if the socket does not answer. */
async function knock(path: string): Promise<string | undefined> {
  const socket = connect(path);
  try {
    await once(socket, "connect");
    return undefined;
  } catch (error) {
    return (error as NodeJS.ErrnoException).code;
  } finally {
    socket.destroy();
  }
}
