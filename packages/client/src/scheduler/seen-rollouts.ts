import type { RecordedResult } from "@slotpool/protocol";

/** Few enough for a small integer, which takes no memory of its own. */
const BITS_PER_WORD = 30;

/** A set of a run's rollouts, at about a bit each. */
export class SeenRollouts {
  size = 0;
  private readonly wordsByGroup = new Map<number, number[]>();

  /** Says whether the rollout is new. */
  add({ group, index }: Pick<RecordedResult, "group" | "index">): boolean {
    const words = this.wordsByGroup.get(group) ?? [0];
    this.wordsByGroup.set(group, words);
    const [at, bit] = [Math.floor(index / BITS_PER_WORD), 1 << (index % BITS_PER_WORD)];
    const word = words[at] ?? 0;
    if (word & bit) return false;
    words[at] = word | bit;
    this.size++;
    return true;
  }
}
