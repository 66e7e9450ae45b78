/** Sums of fractions of a CPU are not exact. */
const ROUNDING = 1e-6;

/** Some cores, which count as loaded until this is disposed of. */
export interface CoreSet extends Disposable {
  /** Empty for all of them. */
  ids: number[];
}

/**
 * Gives each sandbox as many cores as its CPU limit, so that `nproc` agrees with it. They are the
 * least loaded by the limits of other sandboxes, and sets may overlap.
 */
export class Cores {
  #loads: Map<number, number>;

  /** With none, no sandbox is pinned. */
  constructor(count: number) {
    this.#loads = new Map(Array.from({ length: count }, (_, id) => [id, 0]));
  }

  /** Whether the cores that `take` gives are themselves a limit of so many CPUs. */
  enforce(cpus: number): boolean {
    return this.#loads.size > 0 && Number.isInteger(cpus);
  }

  /** Of cores with equal loads, the `preferred` come first, and then those given longest ago. */
  take(cpus: number, preferred: readonly number[] = []): CoreSet {
    const count = Math.ceil(cpus);
    const rank = ([id, load]: [number, number]): number =>
      preferred.includes(id) ? load - ROUNDING : load;
    const cores = count < this.#loads.size ? [...this.#loads] : [];
    const chosen = cores.sort((a, b) => rank(a) - rank(b)).slice(0, count);
    // Warm sandboxes are no load, so they would otherwise all get one core, and all have to move.
    for (const [id, load] of chosen) {
      this.#loads.delete(id);
      this.#loads.set(id, load);
    }
    const ids = chosen.map(([id]) => id);
    return this.hold(ids, cpus);
  }

  hold(ids: number[], cpus: number): CoreSet {
    const add = (load: number): void => {
      for (const id of ids) {
        const before = this.#loads.get(id);
        if (before !== undefined) this.#loads.set(id, before + load);
      }
    };
    add(cpus / ids.length);
    return { ids, [Symbol.dispose]: () => add(-cpus / ids.length) };
  }

  /**
   * An engine that is itself kept to some cores names them only when it refuses others. Returns
   * whether `refusal` was such a one.
   */
  learnFrom(refusal: string): boolean {
    const list = /CPUs are not available.*available: ([\d,-]+)/i.exec(refusal)?.[1];
    if (list === undefined) return false;
    const ids = list.split(",").flatMap((range) => {
      const [first = 0, last = first] = range.split("-").map(Number);
      return Array.from({ length: last - first + 1 }, (_, offset) => first + offset);
    });
    this.#loads = new Map(ids.map((id) => [id, this.#loads.get(id) ?? 0]));
    return true;
  }
}
