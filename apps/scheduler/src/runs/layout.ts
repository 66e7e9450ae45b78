import type { Task } from "@slotpool/protocol";

export interface Group {
  task: Task;
  rollouts: number;
}

/** The rollouts [from, stop), which all need the same resources. */
export interface Batch {
  resources: Task["resources"];
  from: number;
  stop: number;
}

/**
 * Numbers a run's rollouts from 0, so that groups with equal resources are next to each other and
 * one ticket can stand for them all. Redis holds these numbers: the order is part of its format.
 */
export class Layout {
  readonly batches: Batch[] = [];
  readonly total: number;
  private readonly starts: { group: number; task: Task; from: number }[] = [];

  constructor(groups: readonly Group[]) {
    const bySize = new Map<string, (Group & { group: number })[]>();
    for (const [group, { task, rollouts }] of groups.entries()) {
      const size = `${task.resources.cpus} ${task.resources.memoryMiB}`;
      const members = bySize.get(size) ?? [];
      members.push({ group, task, rollouts });
      bySize.set(size, members);
    }
    let next = 0;
    for (const members of bySize.values()) {
      const from = next;
      for (const { group, task, rollouts } of members) {
        this.starts.push({ group, task, from: next });
        next += rollouts;
      }
      this.batches.push({ resources: members[0]?.task.resources ?? {}, from, stop: next });
    }
    this.total = next;
  }

  locate(rollout: number): { group: number; index: number; task: Task } {
    let [low, high] = [0, this.starts.length - 1];
    while (low < high) {
      const middle = Math.ceil((low + high) / 2);
      if ((this.starts[middle]?.from ?? 0) <= rollout) low = middle;
      else high = middle - 1;
    }
    const start = this.starts[low];
    if (!start || rollout >= this.total) throw new Error(`The run has no rollout ${rollout}.`);
    return { group: start.group, index: rollout - start.from, task: start.task };
  }
}
