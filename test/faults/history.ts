// What a run of the suite records. Every part shares the machine's clock, so times compare.
import { appendFileSync, readFileSync } from "node:fs";
import type { RecordedResult, WireError } from "@slotpool/protocol";

export interface Seat {
  nodeId: string;
  slot: number;
  fence: number;
}

/** What a fault takes away. `schedulers` is both of them. */
export type Scope =
  | "scheduler"
  | "schedulers"
  | "redis"
  | "store"
  | "runner"
  | "node"
  | "node-disk"
  | "engine"
  | "rolling";

export interface Expectation {
  rollouts: number;
  reward: number;
  /** Whether the reward is a 0 for wrecking the sandbox, rather than the verifier's word. */
  wrecks: boolean;
}

export type Event =
  | { type: "node"; nodeId: string; slots: number }
  /** A daemon ended unasked. */
  | { type: "crash"; part: string; status: string }
  /** The suite could not go on, or one of its clients could not. */
  | { type: "stuck"; message: string }
  // Seen in Redis. Within one `epoch`, one server kept its data and no command was missed.
  | { type: "grant"; leaseId: string; seats: Seat[]; epoch: string }
  | { type: "end"; leaseId: string; epoch: string }
  | { type: "attempt"; leaseId: string; rollout: string }
  | { type: "claim"; leaseId: string; runnerId: string }
  // Seen in the nodes' logs.
  | { type: "taken" | "given-up"; id: string; leaseId: string }
  // Seen on the engines. A container that starts warm has an empty `leaseId`.
  | { type: "container"; action: "start" | "die"; nodeId: string; id: string; leaseId: string }
  /** No container outlives the start of its engine. */
  | { type: "engine-start"; nodeId: string }
  // Seen by the clients of runs.
  | { type: "run"; runId: string; maxAttempts: number; groups: Expectation[] }
  | { type: "followed"; runId: string; recorded: RecordedResult }
  | { type: "wait"; id: string; reason: string | null; place?: number }
  // Seen by the holders of leases.
  | { type: "answer"; id: string; fits: boolean; error: WireError | null }
  | {
      type: "repeat";
      of: "run" | "lease" | "start" | "command";
      id: string;
      sinceMs: number;
      /** What each request gave; for a command, one entry for each time that it ran. */
      effects: string[];
    }
  /** A holder that kept renewing lost a sandbox. */
  | { type: "loss"; leaseId: string; sinceMs: number; message: string }
  /** A holder came back after its lease. `atMs` is when it sent the request. */
  | {
      type: "touch";
      leaseId: string;
      seat: Seat;
      by: "preparation" | "start" | "command";
      accepted: boolean;
    }
  | {
      type: "fault";
      id: number;
      name: string;
      scope: Scope;
      nodeId?: string;
      runnerId?: string;
      /** The attempts whose sandboxes were running on, or through, the target. */
      inFlight: string[];
    }
  /** `healed` is when the fault is lifted, and `recovered` when the pool is well again. */
  | { type: "healed" | "recovered"; id: number }
  // Read once everything is over.
  | { type: "kept"; runId: string; listed: RecordedResult[]; stored: RecordedResult[] }
  | { type: "left"; where: string; things: string[] };

export type Entry = Event & { atMs: number };
export type EntryOf<Type extends Event["type"]> = Entry & { type: Type };

export class History {
  readonly entries: Entry[] = [];

  constructor(
    private readonly file: string,
    private readonly onEntry: (entry: Entry) => void,
  ) {}

  record(event: Event, atMs = Date.now()): void {
    const entry = { atMs, ...event };
    this.entries.push(entry);
    appendFileSync(this.file, `${JSON.stringify(entry)}\n`);
    this.onEntry(entry);
  }
}

export function readHistory(file: string): Entry[] {
  return readFileSync(file, "utf8")
    .trim()
    .split("\n")
    .map((line) => JSON.parse(line));
}
