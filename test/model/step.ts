import fc from "fast-check";
import type { Need } from "./state.ts";
import type { ArgsOf } from "./subject.ts";
import { NODE_IDS, RUNNER_IDS, type World } from "./world.ts";

/** It picks its target from what is there when it runs, and does nothing if there is none. */
export interface Step {
  (world: World): Promise<unknown> | undefined;
  choices: object;
}

type Choices<Shape> = { [Field in keyof Shape]: fc.Arbitrary<Shape[Field]> };
type Placement = ArgsOf<"grantLease">["placement"];

export function step<Shape extends object>(
  shape: Choices<Shape>,
  act: (world: World, choices: Shape) => Promise<unknown> | undefined,
): fc.Arbitrary<Step> {
  return (fc.record(shape) as fc.Arbitrary<Shape>).map((choices) =>
    Object.assign((world: World) => act(world, choices), { choices }),
  );
}

export const of = fc.constantFrom;
export const index = fc.nat(11);
export const rarely = of(false, false, false, false, true);
export const nodeId = of(...NODE_IDS);
export const runnerId = of("r0", ...RUNNER_IDS);
export const tenant = of("a", "b");
export const resources = of(
  {},
  {},
  { cpus: 1.5 },
  { memoryMiB: 2048 },
  { cpus: 0.5, memoryMiB: 512 },
);
export const started = fc.nat(3);
export const plan = {
  at: index,
  flaw: of(...Array<"none">(12).fill("none"), "blind", "blind", "late", "short", "long", "split"),
};
export type Plan = { at: number; flaw: string };

/** Counts from the end, so that shrinking leads to the newest. */
export function pick<Item>(items: Iterable<Item>, at: number): Item | undefined {
  const all = [...items];
  return all[all.length - 1 - (at % all.length)];
}

/** First fit. What finds no room goes to one node all the same, for the script to refuse. */
export function place({ pool }: World, need: Need, { at, flaw }: Plan): Placement {
  const [first = "", second = ""] = at % 2 === 0 ? NODE_IDS : NODE_IDS.toReversed();
  const fits = (id: string, slots: number): boolean => !pool.model.obstacleOn(id, need, slots);
  const share = (id: string, slots: number): Placement =>
    slots > 0 ? [{ nodeId: id, slots }] : [];
  if (flaw === "split") return Array(need.slots).fill({ nodeId: first, slots: 1 });
  const slots = need.slots + (flaw === "long" ? 1 : 0) - (flaw === "short" ? 1 : 0);
  for (let here = slots; here >= 0 && flaw !== "blind"; here--) {
    const placement = [...share(first, here), ...share(second, slots - here)];
    if (placement.every((it) => fits(it.nodeId, it.slots))) return placement;
  }
  return share(first, slots);
}
