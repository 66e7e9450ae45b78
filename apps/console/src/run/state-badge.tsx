import type { RunStatus } from "@slotpool/protocol";
import type { ReactNode } from "react";
import { Badge, type Tone } from "../parts/basics.tsx";

const TONES: Record<RunStatus["state"], Tone> = {
  running: "busy",
  cancelling: "warn",
  finished: "good",
  cancelled: "plain",
};

/** Only an output folder can be over and yet lack results. */
export function StateBadge({ run }: { run: RunStatus }): ReactNode {
  if (run.state === "finished" && run.recorded < run.total)
    return <Badge tone="warn">unfinished</Badge>;
  return <Badge tone={TONES[run.state]}>{run.state}</Badge>;
}
