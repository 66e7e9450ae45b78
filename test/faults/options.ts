import { randomInt } from "node:crypto";
import { parseArgs } from "node:util";
import { FAULTS, type Fault } from "./faults.ts";

export interface Options {
  seed: number;
  rollouts: number;
  faults: number;
  kinds: Fault[];
  out: string | undefined;
  dist: string | undefined;
}

/** scripts/faults describes them. */
export function parseOptions(args: string[]): Options {
  const text = { type: "string" } as const;
  const { values } = parseArgs({
    args,
    options: { seed: text, rollouts: text, faults: text, only: text, out: text, dist: text },
  });
  const count = (name: "seed" | "rollouts" | "faults", fallback: number): number => {
    const value = values[name] ?? String(fallback);
    if (/^\d{1,9}$/.test(value)) return Number(value);
    throw new Error(`--${name} takes a whole number, not "${value}".`);
  };
  return {
    seed: count("seed", randomInt(1e6)),
    rollouts: count("rollouts", 1000),
    faults: count("faults", 100),
    kinds: values.only?.split(",").map(faultNamed) ?? FAULTS,
    out: values.out,
    dist: values.dist,
  };
}

function faultNamed(name: string): Fault {
  const fault = FAULTS.find((known) => known.name === name);
  if (fault) return fault;
  const names = FAULTS.map((known) => known.name).join(", ");
  throw new Error(`There is no fault "${name}". Choose from: ${names}.`);
}
