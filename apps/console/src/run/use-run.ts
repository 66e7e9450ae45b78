import type {
  RecordedResult,
  ResultsPage,
  RunManifest,
  RunningRollouts,
  RunStatus,
} from "@slotpool/protocol";
import { useEffect, useState } from "react";
import { call, runPath } from "../api.ts";
import { isFinal, POLL_MS, type Polled, pause } from "../polling.ts";
import { rowsOf, type TaskRow } from "./summary.ts";

/** While pages come one after another, they are drawn no more often than this. */
const DRAW_MS = 500;

export interface Run {
  status: RunStatus;
  /** Those that have been read so far. */
  results: RecordedResult[];
  rows: TaskRow[];
  underWay: RunningRollouts;
}

interface Memory {
  manifest?: RunManifest;
  results: Map<string, RecordedResult>;
  /** Where the next page starts. */
  query: string;
}

const MAX_REMEMBERED = 4;
const remembered = new Map<string, Memory>();

/** What has been read of a run, so that coming back from a rollout reads none of it again. */
function memoryOf(runId: string): Memory {
  const memory = remembered.get(runId) ?? { results: new Map(), query: "" };
  remembered.delete(runId);
  remembered.set(runId, memory);
  for (const id of [...remembered.keys()].slice(0, -MAX_REMEMBERED)) remembered.delete(id);
  return memory;
}

export function useRun(runId: string): Polled<Run> {
  const [state, setState] = useState<Polled<Run>>({});
  useEffect(() => {
    let isLive = true;
    const read = memoryOf(runId);
    const { results } = read;
    let drawnAtMs = Number.NEGATIVE_INFINITY;

    /** Says whether there is more to read now, later or never. */
    const readPage = async (): Promise<"now" | "later" | "never"> => {
      read.manifest ??= await call<RunManifest>(`${runPath(runId)}/manifest`);
      const page = await call<ResultsPage>(`${runPath(runId)}/results?limit=1000&${read.query}`);
      const { status, cursor, epoch } = page;
      read.query = String(new URLSearchParams({ cursor: String(cursor), epoch }));
      for (const each of page.results) results.set(`${each.group} ${each.index}`, each);
      const isBehind = cursor < status.recorded;
      if (isLive && !(isBehind && performance.now() - drawnAtMs < DRAW_MS)) {
        const underWay = isOver(status)
          ? { running: [], retried: [] }
          : await call<RunningRollouts>(`${runPath(runId)}/running`);
        const all = [...results.values()];
        setState({
          data: { status, results: all, rows: rowsOf(read.manifest.groups, all), underWay },
        });
        drawnAtMs = performance.now();
      }
      return isBehind ? "now" : isOver(status) ? "never" : "later";
    };

    void (async () => {
      while (isLive) {
        const more = await readPage().catch((error: Error) => {
          if (isLive) setState((last) => ({ ...last, error }));
          return isFinal(error) ? "never" : "later";
        });
        if (more === "never") return;
        if (more === "later") await pause(POLL_MS);
      }
    })();
    return () => {
      isLive = false;
    };
  }, [runId]);
  return state;
}

export const isOver = ({ state }: RunStatus): boolean =>
  state === "finished" || state === "cancelled";
