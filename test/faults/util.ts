import { execFile } from "node:child_process";
import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

/** It only catches hangs: the longest honest wait is for a lost node's leases, 60 s. */
const WAIT_LIMIT_MS = 180_000;
const POLL_MS = 100;

export async function run(program: string, ...args: string[]): Promise<string> {
  const { stdout } = await promisify(execFile)(program, args, { timeout: WAIT_LIMIT_MS });
  return stdout.trim();
}

/** Polls until `probe` gives something truthy. `what` completes "Gave up waiting for". */
export async function until<T>(
  what: string,
  probe: () => T | Promise<T>,
  limitMs = WAIT_LIMIT_MS,
): Promise<Exclude<T, false | undefined>> {
  const deadlineMs = performance.now() + limitMs;
  let cause: unknown;
  while (performance.now() < deadlineMs) {
    try {
      const found = await probe();
      if (found) return found as Exclude<T, false | undefined>;
    } catch (error) {
      cause = error;
    }
    await sleep(POLL_MS);
  }
  throw new Error(`Gave up waiting for ${what} after ${limitMs / 1000} s.`, { cause });
}

/** Choices that one seed always makes alike. */
export class Random {
  #draws = 0;

  constructor(private readonly seed: string) {}

  /** From 0 up to, but not, 1. */
  next(): number {
    const hash = createHash("sha256")
      .update(`${this.seed} ${this.#draws++}`)
      .digest();
    return hash.readUInt32BE() / 2 ** 32;
  }

  /** Both ends included. */
  between(least: number, most: number): number {
    return least + Math.floor(this.next() * (most - least + 1));
  }

  /** Deals the items for ever, each once before any comes again. */
  *deal<T>(items: readonly T[]): Generator<T, never> {
    for (;;) {
      const deck = [...items];
      while (deck.length > 0) yield* deck.splice(this.between(0, deck.length - 1), 1);
    }
  }
}
