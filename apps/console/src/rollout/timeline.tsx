import type { RolloutResult, Stage } from "@slotpool/protocol";
import type { ReactNode } from "react";
import { duration } from "../format.ts";
import { Card } from "../parts/basics.tsx";

export function Timeline(props: { timings: RolloutResult["timings"]; current?: Stage }): ReactNode {
  const spans = Object.entries(props.timings).sort(([, a], [, b]) => a.startMs - b.startMs);
  const fromMs = spans[0]?.[1].startMs;
  if (fromMs === undefined) return null;
  const wholeMs = Math.max(...spans.map(([, { endMs }]) => endMs - fromMs), 1);
  const share = (ms: number): string => `${(100 * ms) / wholeMs}%`;
  return (
    <Card title="Timeline" tools={<span className="muted">{duration(wholeMs)} in all</span>}>
      {spans.map(([stage, { startMs, endMs }]) => (
        <div key={stage} className="span">
          <span>{stage === props.current ? `${stage}…` : stage}</span>
          <div>
            <span
              style={{
                marginLeft: share(startMs - fromMs),
                width: share(endMs - startMs),
                background: `var(--${stage})`,
              }}
            />
          </div>
          <span className="number muted">{duration(endMs - startMs)}</span>
        </div>
      ))}
    </Card>
  );
}
