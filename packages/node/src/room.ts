import type { NodeCapacity, Resources, SlotGrant } from "@slotpool/protocol";
import { limitExceeded } from "./capacity.ts";
import { containerNameOf } from "./labels.ts";
import type { Reaper } from "./reaper.ts";
import { Container, type Surroundings } from "./sandbox/container.ts";
import type { Launched } from "./sandbox/launch.ts";
import type { DockerSandbox } from "./sandbox/sandbox.ts";
import { deferred, ignore } from "./util/waits.ts";

/** A sandbox from when it is given room until its container is gone. */
export interface Occupant {
  readonly id: string;
  readonly container: Container;
  readonly resources: Resources;
  /** None while it is warm. */
  grant?: SlotGrant;
  sandbox?: DockerSandbox;
  /** Its removal waits for this, or the engine could make the container afterwards. */
  launched?: Promise<unknown>;
  /** Its container stays, for the node's next start. */
  isLeft?: boolean;
  readonly gone: Promise<void>;
}

export interface Launch {
  occupant: Occupant;
  launched: Promise<Launched>;
}

interface Parts {
  capacity: NodeCapacity;
  /** How many warm or dying sandboxes may exist beyond the capacity. */
  spareSlots: number;
  reaper: Reaper;
  surroundings(): Surroundings;
  onGone(occupant: Occupant): void;
}

export const isAlive = ({ container }: Occupant): boolean => !container.signal.aborted;
export const isHeld = (occupant: Occupant): boolean =>
  occupant.grant !== undefined && isAlive(occupant);

/** What containers that cannot be removed leave of a capacity. Undefined if that is nothing. */
export function capacityBeside(
  capacity: NodeCapacity,
  stuck: readonly Resources[],
): NodeCapacity | undefined {
  const taken = (key: keyof Resources): number =>
    stuck.reduce((sum, resources) => sum + (resources[key] ?? 0), 0);
  const slots = capacity.slots - stuck.length;
  const cpus = capacity.cpus - taken("cpus") / capacity.cpuOvercommit;
  const memoryMiB = capacity.memoryMiB - Math.ceil(taken("memoryMiB") / capacity.memoryOvercommit);
  const isSpent = stuck.length > 0 && Math.min(slots, cpus, memoryMiB) <= 0;
  return isSpent ? undefined : { ...capacity, slots, cpus, memoryMiB };
}

/** What takes up a node's capacity: sandboxes that are warm, starting, running or dying. */
export class Room {
  readonly #occupants = new Map<string, Occupant>();
  #freed = deferred();

  constructor(private readonly parts: Parts) {}

  get(id: string): Occupant | undefined {
    return this.#occupants.get(id);
  }

  all(): Occupant[] {
    return [...this.#occupants.values()];
  }

  /** Resolves when the next occupant is gone. */
  whenFreed(): Promise<void> {
    return this.#freed.promise;
  }

  /** The limit that keeps these out, beside the occupants that `counts`. */
  lacking(
    wanted: { held?: Resources[]; warm?: Resources[] },
    counts = (_: Occupant): boolean => true,
  ): string | undefined {
    const { capacity, spareSlots } = this.parts;
    const held = [...(wanted.held ?? [])];
    const unheld: Resources[] = [];
    for (const occupant of this.all().filter(counts)) {
      (isHeld(occupant) ? held : unheld).push(occupant.resources);
    }
    unheld.push(...(wanted.warm ?? []));
    return limitExceeded(capacity, [...held, ...unheld.slice(spareSlots)]);
  }

  /** Takes room, until the sandbox has ended and its container has been removed. */
  occupy(id: string, resources: Resources): Occupant {
    const { reaper, surroundings, onGone } = this.parts;
    const container = new Container(surroundings(), containerNameOf(id));
    const gone = container.ended.then(async () => {
      await occupant.launched?.catch(ignore);
      if (occupant.isLeft) return;
      await container.grace();
      const names = container.allNames();
      if (container.isStuck) {
        await Promise.all(names.map((name) => reaper.remove(name, name === container.name)));
      } else await reaper.vacate(names, resources, container.keeper?.name);
      await container.release();
      this.#occupants.delete(id);
      this.#freed.resolve();
      this.#freed = deferred();
      onGone(occupant);
    });
    const occupant: Occupant = { id, container, resources, gone };
    this.#occupants.set(id, occupant);
    return occupant;
  }
}
