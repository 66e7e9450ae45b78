// Which faults a seed gives. The faults of one round start together, each on another kind of part.
import type { Fault } from "./faults.ts";
import type { Scope } from "./history.ts";
import { Random } from "./util.ts";

export interface Step {
  fault: Fault;
  /** Which of the two schedulers, runners or hosts. */
  target: number;
  holdMs: number;
}
export type Round = Step[];

/** A round takes at most one fault from each group, and from this share of the groups' turns. */
const GROUPS: { scopes: Scope[]; share: number }[] = [
  { scopes: ["scheduler", "schedulers", "redis", "store"], share: 0.75 },
  { scopes: ["runner"], share: 0.6 },
  { scopes: ["node", "node-disk", "engine"], share: 0.75 },
];
const ROUNDS_PER_ROLLING_RESTART = 15;
/** Reaction times can be measured only while the schedulers work, which chance seldom allows. */
const TIMED = { names: ["kill-runner", "kill-node"], everyRounds: 14 };

/** In ms: within a lease's 20 s, past it, and past the 60 s after which a node is lost. */
const SHORT = [1000, 7000] as const;
const LONG = [24_000, 30_000] as const;
const LONGEST = [64_000, 68_000] as const;
const LENGTHS = [...Array(15).fill(SHORT), ...Array(6).fill(LONG), LONGEST];

export function planRounds(seed: number, count: number, faults: Fault[]): Round[] {
  const random = new Random(`plan ${seed}`);
  const lengths = random.deal<readonly [number, number]>(LENGTHS);
  const turns = random.deal([...Array(ROUNDS_PER_ROLLING_RESTART).keys()]);
  const rolling = faults.filter(({ scope }) => scope === "rolling");
  const timed = faults.filter(({ name }) => TIMED.names.includes(name));
  const decks = GROUPS.flatMap(({ scopes, share }) => {
    const members = faults.filter(({ scope }) => scopes.includes(scope));
    return members.length > 0 ? [{ share, deck: random.deal(members) }] : [];
  });

  const draw = (): Fault[] =>
    turns.next().value === 0
      ? rolling
      : decks.filter(({ share }) => random.next() < share).map(({ deck }) => deck.next().value);

  const rounds: Round[] = [];
  for (let left = count; left > 0; ) {
    const isTimed = timed.length > 0 && (rounds.length + 1) % TIMED.everyRounds === 0;
    const chosen = isTimed ? timed : draw();
    if (chosen.length === 0) continue;
    const [leastMs, mostMs] = isTimed ? LONG : lengths.next().value;
    const round = chosen.slice(0, left).map((fault) => ({
      fault,
      target: random.between(0, 1),
      holdMs: fault.isHeld ? random.between(leastMs, mostMs) : 0,
    }));
    rounds.push(round);
    left -= round.length;
  }
  return rounds;
}

export function describeRound(round: Round): string {
  const describe = ({ fault, holdMs }: Step): string =>
    fault.isHeld ? `${fault.name} ${Math.round(holdMs / 1000)} s` : fault.name;
  return round.map(describe).join(", ");
}
