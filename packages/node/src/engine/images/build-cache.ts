import type { Engine } from "../engine.ts";
import { dial } from "./requests.ts";

/** Docker 20.10 ignores `type`, and measures every container and volume too. */
const MEASURE_TIMEOUT_MS = 600_000;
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

export async function listBuildCache(engine: Engine, signal: AbortSignal): Promise<CacheRecord[]> {
  const options = { query: { type: "build-cache" }, timeoutMs: MEASURE_TIMEOUT_MS, signal };
  type Usage = { BuildCache?: Listed[] | null };
  const { BuildCache } = await engine.get<Usage>("measure its disk", "/system/df?", options);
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
