import { messageOf, type Resources } from "@slotpool/protocol";
import { listContainers, removeContainer } from "./engine/containers.ts";
import { type Engine, hasStatus } from "./engine/engine.ts";
import { removeImageName } from "./engine/images.ts";
import { listLabelledImages } from "./engine/snapshots.ts";
import { LABELS, SNAPSHOT_REPOSITORY } from "./labels.ts";
import type { NodeLogger } from "./logger.ts";
import { ownerHost, ownerIsDead } from "./owner.ts";
import { awakeMs } from "./util/clock.ts";
import { Gate } from "./util/gate.ts";
import { pause, sharedController } from "./util/waits.ts";

/** How long a node waits for removals as it opens or closes. */
export const SWEEP_TIMEOUT_MS = 120_000;
/** A removal that has taken this long is not expected to end soon. */
export const STUCK_MS = 120_000;
const MAX_REMOVALS = 8;
const RETRY_DELAY_MS = { first: 100, longest: 5000 };

/** Removes containers and snapshots, a few at a time, and keeps trying for as long as the node is open. */
export class Reaper {
  readonly #engine: Engine;
  readonly #logger: NodeLogger | undefined;
  readonly #turns = new Gate(MAX_REMOVALS);
  readonly #stopped = sharedController();
  readonly #holdingRoom = new Set<{ resources: Resources; sinceMs: number }>();

  constructor(engine: Engine, logger: NodeLogger | undefined) {
    this.#engine = engine;
    this.#logger = logger;
  }

  /** Resolves once the container is gone, or the reaper has been stopped. */
  async remove(container: string, isStuck = false): Promise<void> {
    const { signal } = this.#stopped;
    let delayMs = RETRY_DELAY_MS.first;
    let hasWarned = false;
    while (!signal.aborted) {
      try {
        // One that is stuck takes no turn, which it would keep from the others.
        if (isStuck) return await removeContainer(this.#engine, container, signal);
        return await this.#removeInTurn(container, signal);
      } catch (error) {
        // 409: somebody else is removing it.
        if (!hasWarned && !signal.aborted && !hasStatus(error, 409)) {
          hasWarned = true;
          this.#logger?.warn({ container, error: messageOf(error) }, "will retry a removal");
        }
      }
      await pause(delayMs, signal);
      delayMs = Math.min(2 * delayMs, RETRY_DELAY_MS.longest);
    }
  }

  /** As `remove`, for a container that takes up a slot until it is gone. */
  async vacate(container: string, resources: Resources): Promise<void> {
    const removal = { resources, sinceMs: awakeMs() };
    this.#holdingRoom.add(removal);
    await this.remove(container);
    this.#holdingRoom.delete(removal);
  }

  /** What each container takes up that should have vacated it long ago. */
  overdue(afterMs = STUCK_MS): Resources[] {
    const dueMs = awakeMs() - afterMs;
    return [...this.#holdingRoom].flatMap((it) => (it.sinceMs <= dueMs ? it.resources : []));
  }

  /** Resolves once no container needs the image and it is gone, or the reaper has been stopped. */
  async removeImage(name: string): Promise<void> {
    const { signal } = this.#stopped;
    let delayMs = RETRY_DELAY_MS.first;
    while (!signal.aborted && !(await removeImageName(this.#engine, name).catch(() => false))) {
      await pause(delayMs, signal);
      delayMs = Math.min(2 * delayMs, RETRY_DELAY_MS.longest);
    }
  }

  /** Begins to remove the snapshots of a node's last process, and of dead ephemeral nodes. */
  async sweepSnapshots(nodeId: string): Promise<void> {
    const list = (label: string): ReturnType<typeof listLabelledImages> =>
      listLabelledImages(this.#engine, label, this.#stopped.signal);
    const own = await list(`${LABELS.node}=${nodeId}`);
    const owned = await list(`${LABELS.ownerHost}=${ownerHost()}`);
    const orphans = owned.filter(({ labels }) => ownerIsDead(labels));
    for (const name of [...own, ...orphans].flatMap(({ names }) => names)) {
      if (name.startsWith(`${SNAPSHOT_REPOSITORY}:`)) void this.removeImage(name);
    }
  }

  /** Removes a node's containers, but for those of the sandboxes that it wants. */
  async sweepNode(nodeId: string, isWanted: (sandboxId: string) => boolean): Promise<void> {
    const own = await this.#list(`${LABELS.node}=${nodeId}`);
    await this.#removeAll(own.filter(({ labels }) => !isWanted(labels[LABELS.sandbox] ?? "")));
  }

  /** Removes what the ephemeral nodes of dead processes on this host left behind. */
  async sweepOrphans(): Promise<void> {
    const owned = await this.#list(`${LABELS.ownerHost}=${ownerHost()}`);
    await this.#removeAll(owned.filter(({ labels }) => ownerIsDead(labels)));
  }

  stop(): void {
    this.#stopped.abort();
  }

  /** Apart from its loop, where the bundler's `using` would throw an earlier round's error again. */
  async #removeInTurn(container: string, signal: AbortSignal): Promise<void> {
    using _turn = await this.#turns.enter(signal);
    await removeContainer(this.#engine, container, signal);
  }

  #list(label: string): ReturnType<typeof listContainers> {
    return listContainers(this.#engine, label, this.#stopped.signal);
  }

  async #removeAll(containers: { id: string }[]): Promise<void> {
    if (containers.length === 0) return;
    this.#logger?.info({ count: containers.length }, "removing containers that were left behind");
    await Promise.all(containers.map(({ id }) => this.remove(id)));
  }
}
