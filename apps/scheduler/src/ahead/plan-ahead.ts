import { setImmediate as nextTurn } from "node:timers/promises";
import { MAX_AHEAD, type Prospect, type Requirements } from "@slotpool/protocol";
import {
  type Amounts,
  IMAGE_ADVANTAGE,
  NOTHING,
  type NodeView,
  plus,
  roomOn,
} from "../plan/placement.ts";
import { meets } from "../plan/requirements.ts";
import type { Hint } from "./hints.ts";

/** The most images that a node is asked to get at once, which spares its disk and its builder. */
export const MISSING_IMAGES_PER_NODE = 4;
/** The most starts that one plan gives to nodes. Each takes a look at every node. */
export const HORIZON = 2048;
/** A plan lets requests be served after it has looked at this many nodes. */
const LOOKS_PER_TURN = 32_000;

/** Starts that are likely soon. */
export interface Upcoming extends Hint {
  count: number;
  requires?: Requirements;
}

/** A node, and what the plan has given it so far. */
interface Share {
  node: NodeView;
  /** How many more starts it may be given. */
  room: number;
  given: Amounts;
  /** No start ranks it lower, so most nodes are passed over on this alone. */
  leastRank: number;
  wishes: Map<string, Prospect>;
  missingImages: Set<string>;
}

/**
 * What each node should prepare, soonest first. `upcoming` is in the order of service. Nobody knows
 * which slot will come free next, so the first starts are spread as placement would spread them,
 * as many to a node as it keeps warm. For those behind, only images are prepared.
 */
export async function planAhead(
  nodes: readonly NodeView[],
  upcoming: Iterable<Upcoming>,
): Promise<Map<string, Prospect[]>> {
  const shares: Share[] = nodes
    .filter(({ problem }) => problem === null)
    // Every scheduler then breaks ties alike.
    .sort((a, b) => (a.nodeId < b.nodeId ? -1 : 1))
    .map((node) => ({
      node,
      room: Math.min(node.capacity.warmSlots ?? Infinity, node.limit.slots),
      given: NOTHING,
      leastRank: leastRankOf(node, NOTHING),
      wishes: new Map(),
      missingImages: new Set(),
    }));
  let startsLeft = Math.min(
    HORIZON,
    shares.reduce((sum, { room }) => sum + room, 0),
  );
  /** On how many nodes each image is wanted. */
  const copies = new Map<string, number>();
  const passesPerTurn = Math.ceil(LOOKS_PER_TURN / shares.length);
  let passes = 0;

  for (const next of upcoming) {
    let left = next.count;
    for (; left > 0 && startsLeft > 0; left--, startsLeft--) {
      if (++passes % passesPerTurn === 0) await nextTurn();
      const share = bestFor(next, shares);
      if (!share) break;
      share.room--;
      share.given = plus(share.given, 1, next.prospect.resources);
      share.leastRank = leastRankOf(share.node, share.given);
      wish(share, next, 1);
    }
    const had = copies.get(next.wants.imageKey) ?? 0;
    if (left <= had) continue;
    copies.set(next.wants.imageKey, left);
    if (++passes % passesPerTurn === 0) await nextTurn();
    spreadImage(next, left, shares);
  }
  return new Map(
    shares
      .filter(({ wishes }) => wishes.size > 0)
      .map(({ node, wishes }) => [node.nodeId, [...wishes.values()]]),
  );
}

/** A node keeps what it has warm already. Otherwise the one that is likeliest to get the grant. */
function bestFor(next: Upcoming, shares: readonly Share[]): Share | undefined {
  const { imageKey, sandboxKey = "" } = next.wants;
  const start = startOf(imageKey, shares);
  let best: Share | undefined;
  let bestRank = Infinity;
  for (let step = 0; step < shares.length; step++) {
    const share = shares[(start + step) % shares.length];
    if (!share || share.leastRank >= bestRank || share.room <= 0) continue;
    const { node, given, wishes } = share;
    const isWarm =
      node.warm.size > 0 && (node.warm.get(sandboxKey) ?? 0) > (wishes.get(sandboxKey)?.count ?? 0);
    const rank = isWarm ? -Infinity : coldRankOf(node, given, node.images.has(imageKey));
    if (rank >= bestRank || !mayTake(share, next, given)) continue;
    if (isWarm) return share;
    best = share;
    bestRank = rank;
  }
  return best;
}

function coldRankOf(node: NodeView, given: Amounts, hasImage: boolean): number {
  const load = (node.used.slots + given.slots) / node.limit.slots;
  // A start that is given to a node with a free slot will be granted there.
  return load - ((load < 1 ? 1 : 0) + (hasImage ? IMAGE_ADVANTAGE / 2 : 0));
}

const leastRankOf = (node: NodeView, given: Amounts): number =>
  node.warm.size > 0 ? -Infinity : coldRankOf(node, given, true);

/** Asks for the image until `wanted` nodes hold it or are getting it. */
function spreadImage(next: Upcoming, wanted: number, shares: readonly Share[]): void {
  const { imageKey } = next.wants;
  const has = ({ node, missingImages }: Share): boolean =>
    node.images.has(imageKey) || missingImages.has(imageKey);
  let left =
    wanted - shares.filter((share) => has(share) && meets(share.node, next.requires)).length;
  const start = startOf(imageKey, shares);
  for (let step = 0; step < shares.length && left > 0; step++) {
    const share = shares[(start + step) % shares.length];
    if (!share || has(share) || !mayTake(share, next, NOTHING)) continue;
    wish(share, next, 0);
    left--;
  }
}

function mayTake(
  { node, wishes, missingImages }: Share,
  next: Upcoming,
  besides: Amounts,
): boolean {
  const { imageKey, sandboxKey = imageKey } = next.wants;
  return (
    (missingImages.size < MISSING_IMAGES_PER_NODE ||
      missingImages.has(imageKey) ||
      node.images.has(imageKey)) &&
    (wishes.size < MAX_AHEAD || wishes.has(sandboxKey)) &&
    meets(node, next.requires) &&
    roomOn(node, besides, next.prospect.resources) > 0
  );
}

function wish(share: Share, { prospect, wants }: Upcoming, starts: number): void {
  const { imageKey, sandboxKey } = wants;
  const isMissing = !share.node.images.has(imageKey) && !share.missingImages.has(imageKey);
  if (isMissing) share.missingImages.add(imageKey);
  if (sandboxKey && starts > 0) {
    const count = (share.wishes.get(sandboxKey)?.count ?? 0) + starts;
    share.wishes.set(sandboxKey, { ...prospect, count });
  } else if (isMissing) {
    share.wishes.set(imageKey, { ...prospect, sandbox: undefined, count: 0 });
  }
}

/** Each image has its own first node, so that images spread out and one plan agrees with the next. */
function startOf(imageKey: string, { length }: readonly Share[]): number {
  let hash = 0;
  for (const character of imageKey) hash = (hash * 31 + character.charCodeAt(0)) >>> 0;
  return hash % length;
}
