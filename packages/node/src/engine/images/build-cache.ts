import { messageOf } from "@slotpool/protocol";
import { pause } from "../../util/waits.ts";
import type { Engine } from "../engine.ts";
import { dial } from "./requests.ts";

/** Docker 20.10 ignores `type`, and measures every container and volume too. */
const MEASURE_TIMEOUT_MS = 600_000;
const TURN_PAUSE_MS = 250;
const PRUNE_BATCH = 64;

export interface CacheRecord {
  id: string;
  parents: string[];
  description: string;
  bytes: number;
  createdAtMs: number;
  usedAtMs: number;
  /** A build is using it, or an image holds its layer. */
  isHeld: boolean;
}

interface Listed {
  ID: string;
  Parent?: string;
  Parents?: string[];
  /** As Docker 23 to 28 spell it. */
  " Parents"?: string[];
  Description?: string;
  InUse: boolean;
  Shared: boolean;
  Size: number;
  CreatedAt: string;
  LastUsedAt: string | null;
}

type Usage = { BuildCache?: Listed[] | null };

/** Docker 20.10 refuses to measure while it is measuring for somebody else. */
async function measure(engine: Engine, signal: AbortSignal): Promise<Usage> {
  const options = { query: { type: "build-cache" }, timeoutMs: MEASURE_TIMEOUT_MS, signal };
  for (
    const untilMs = performance.now() + MEASURE_TIMEOUT_MS;
    ;
    await pause(TURN_PAUSE_MS, signal)
  ) {
    try {
      return await engine.get<Usage>("measure its disk", "/system/df?", options);
    } catch (error) {
      if (!messageOf(error).includes("already running") || performance.now() > untilMs) throw error;
    }
  }
}

export async function listBuildCache(engine: Engine, signal: AbortSignal): Promise<CacheRecord[]> {
  const { BuildCache } = await measure(engine, signal);
  return (BuildCache ?? []).map((record) => ({
    id: record.ID,
    parents: record.Parents ?? record[" Parents"] ?? (record.Parent ? [record.Parent] : []),
    description: record.Description ?? "",
    bytes: Math.max(record.Size, 0),
    createdAtMs: Date.parse(record.CreatedAt),
    usedAtMs: Date.parse(record.LastUsedAt ?? record.CreatedAt),
    isHeld: record.InUse || record.Shared,
  }));
}

/** Returns the records that went. The engine keeps one that is in use, or has a child that stays. */
export async function pruneBuildCache(
  engine: Engine,
  ids: string[],
  signal: AbortSignal,
): Promise<string[]> {
  const pruned: string[] = [];
  // The filter is a pattern, and an empty one would match every record.
  const left = ids.filter((id) => /^\w{20,}$/.test(id));
  while (left.length > 0) {
    const options = { all: true, filters: { id: [left.splice(0, PRUNE_BATCH).join("|")] } };
    const request = dial<{ CachesDeleted?: string[] | null }>({ path: "/build/prune?", options });
    const { CachesDeleted } = await engine.call("prune its build cache", request, { signal });
    pruned.push(...(CachesDeleted ?? []));
  }
  return pruned;
}
