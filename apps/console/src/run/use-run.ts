import type { RecordedResult, ResultsPage, RunManifest, RunStatus } from "@slotpool/protocol";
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
}

export function useRun(runId: string): Polled<Run> {
  const [state, setState] = useState<Polled<Run>>({});
  useEffect(() => {
    let isLive = true;
    const results = new Map<string, RecordedResult>();
    let manifest: RunManifest | undefined;
    let query = "";
    let drawnAtMs = Number.NEGATIVE_INFINITY;

    /** Says whether there is more to read now, later or never. */
    const readPage = async (): Promise<"now" | "later" | "never"> => {
      manifest ??= await call<RunManifest>(`${runPath(runId)}/manifest`);
      const page = await call<ResultsPage>(`${runPath(runId)}/results?${query}`);
      const { status, cursor, epoch } = page;
      query = String(new URLSearchParams({ cursor: String(cursor), epoch }));
      for (const each of page.results) results.set(`${each.group} ${each.index}`, each);
      const isBehind = cursor < status.recorded;
      if (isLive && !(isBehind && performance.now() - drawnAtMs < DRAW_MS)) {
        const all = [...results.values()];
        setState({ data: { status, results: all, rows: rowsOf(manifest.groups, all) } });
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
