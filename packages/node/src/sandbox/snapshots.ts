import { randomBytes } from "node:crypto";
import { posix } from "node:path";
import { Readable } from "node:stream";
import { SlotpoolError, type Snapshot } from "@slotpool/protocol";
import { getArchive, putArchive, statPath } from "../engine/archives.ts";
import {
  createContainer,
  inspectContainer,
  type Placement,
  writtenBytes,
} from "../engine/containers.ts";
import type { Engine } from "../engine/engine.ts";
import { commit, setPaused } from "../engine/snapshots.ts";
import { LABELS, SNAPSHOT_REPOSITORY } from "../labels.ts";
import type { Reaper } from "../reaper.ts";
import { ignore, onAbort, Scope } from "../util/waits.ts";
import type { Container } from "./container.ts";

const MAX_PER_LEASE = 16;
const TIMEOUT_MS = 600_000;
const USER_FILES = ["/etc/passwd", "/etc/group"];
/** What is there once a container runs is not what its files show. */
const KERNEL_FOLDERS = /^\/(?:dev|proc|sys)\//;

/** Whose a snapshot is. It is removed when `signal` aborts. */
export interface SnapshotOwner {
  leaseId: string;
  signal: AbortSignal;
}

export interface SavedFiles {
  leaseId: string;
  image: string;
  /** A commit leaves volumes out, so a container that never runs keeps copies of them. */
  keeper: string;
  volumes: string[];
}

interface Parts {
  engine: Engine;
  reaper: Reaper;
  nodeId: string;
  placement: Placement;
}

/** The files that leases have saved of their sandboxes. None outlives the node's process. */
export class Snapshots {
  readonly #saved = new Map<string, SavedFiles>();
  readonly #removals = new Set<Promise<unknown>>();

  constructor(private readonly parts: Parts) {}

  /** Undefined for an image that is no snapshot. Throws for one that is not this lease's. */
  find(image: string, leaseId: string | undefined): SavedFiles | undefined {
    if (!image.includes(`${SNAPSHOT_REPOSITORY}:`)) return undefined;
    const saved = this.#saved.get(image);
    if (saved && saved.leaseId === leaseId) return saved;
    throw new SlotpoolError(
      "sandbox_start_failed",
      `The lease has no snapshot ${image}. None outlives its lease, or a restart of its node.`,
    );
  }

  /** Whether a container belongs to a snapshot that is kept. */
  has(keeper: string): boolean {
    return [...this.#saved.values()].some((saved) => saved.keeper === keeper);
  }

  async take(container: Container, { leaseId, signal }: SnapshotOwner): Promise<Snapshot> {
    container.signal.throwIfAborted();
    if ([...this.#saved.values()].filter((it) => it.leaseId === leaseId).length >= MAX_PER_LEASE) {
      throw new SlotpoolError(
        "too_large",
        `A lease may take ${MAX_PER_LEASE} snapshots on a node.`,
      );
    }
    const tag = randomBytes(16).toString("hex");
    const image = `${SNAPSHOT_REPOSITORY}:${tag}`;
    const saved = { leaseId, image, keeper: `${SNAPSHOT_REPOSITORY}-${tag}`, volumes: [] };
    this.#saved.set(image, saved);
    const saving = this.#saveFrozen(container, saved);
    const link = onAbort(signal, () => this.#remove(saved, saving));
    try {
      await saving;
      await container.checkDisk();
      return { image };
    } catch (error) {
      const failure = await container.explain("take a snapshot", error);
      link[Symbol.dispose]();
      this.#remove(saved, saving);
      throw failure;
    }
  }

  /** Fills the volumes of a container that was made from a snapshot, and has not started. */
  restoreVolumes({ keeper, volumes }: SavedFiles, { name, signal }: Container): Promise<void> {
    return this.#copy(volumes, { from: keeper, to: name, signal }, ignore);
  }

  /**
   * The engine reads these files as it starts a container. On a FIFO it waits for good, and that
   * container can then not even be removed.
   */
  async assertStartable({ engine, name, signal }: Container): Promise<void> {
    for (const path of USER_FILES) {
      const found = await statPath(engine, name, path, signal);
      const target = found?.linkTarget;
      const file = target === undefined ? found : await statPath(engine, name, target, signal);
      if (KERNEL_FOLDERS.test(target ?? "") || (file && !file.isRegularFile)) {
        throw new SlotpoolError("sandbox_unusable", `${path} is not a regular file.`);
      }
    }
  }

  /** Resolves when the snapshots of the leases that have ended are gone. */
  async allGone(): Promise<void> {
    await Promise.all(this.#removals);
  }

  async #saveFrozen(container: Container, saved: SavedFiles): Promise<void> {
    const { engine, name } = container;
    container.isFrozen = true;
    try {
      await setPaused(engine, name, true);
      await this.#save(container, saved);
    } finally {
      await setPaused(engine, name, false).catch(ignore);
      container.isFrozen = false;
    }
  }

  async #save(container: Container, saved: SavedFiles): Promise<void> {
    const { engine, nodeId, placement } = this.parts;
    const { name } = container;
    const { image, keeper } = saved;
    using scope = new Scope(container.signal).abortAfter(
      TIMEOUT_MS,
      () => new Error(`it took over ${TIMEOUT_MS / 1000} s`),
    );
    const { signal } = scope;
    // Holes in files are written out, so a copy can be far larger than its original.
    let bytes = await writtenBytes(engine, name, { signal, timeoutMs: TIMEOUT_MS });
    container.assertMayCopy(bytes);
    const state = await inspectContainer(engine, name, { signal });
    await commit(engine, name, image);
    saved.volumes = state?.volumes ?? [];
    if (saved.volumes.length === 0) return;
    await createContainer(engine, {
      ...placement,
      name: keeper,
      image,
      command: ["/nothing"],
      workdir: "/",
      env: {},
      labels: { ...placement.labels, [LABELS.node]: nodeId, [LABELS.sandbox]: keeper },
      init: false,
      networkMode: "none",
      emptyVolumes: saved.volumes,
    });
    await this.#copy(saved.volumes, { from: name, to: keeper, signal }, (count) => {
      bytes += count;
      container.assertMayCopy(bytes);
    });
  }

  async #copy(
    volumes: string[],
    { from, to, signal }: { from: string; to: string; signal: AbortSignal },
    onBytes: (count: number) => void,
  ): Promise<void> {
    const { engine } = this.parts;
    async function* counted(source: Readable): AsyncGenerator<Buffer> {
      for await (const chunk of source) {
        onBytes(chunk.length);
        yield chunk;
      }
    }
    for (const path of volumes) {
      const source = await getArchive(engine, from, path, signal);
      const archive = Readable.from(counted(source), { objectMode: false }).on("error", ignore);
      await putArchive(engine, to, { folder: posix.dirname(path), archive }, signal).finally(() =>
        source.destroy(),
      );
    }
  }

  #remove({ image, keeper }: SavedFiles, saving: Promise<void>): void {
    if (!this.#saved.delete(image)) return;
    const { reaper } = this.parts;
    const removal: Promise<unknown> = saving
      .catch(ignore)
      .then(() => reaper.remove(keeper))
      .then(() => reaper.removeImage(image))
      .then(() => this.#removals.delete(removal));
    this.#removals.add(removal);
  }
}
