import { requirementsOf } from "@slotpool/protocol";
import { encodeDemand } from "../plan/demand.ts";
import type { ArgsOf } from "../redis/scripts.ts";
import type { Manifest } from "./manifests.ts";

/** How a run stands in the line. */
export function batchesOf({
  request: { tenant, priority, requires },
  layout,
}: Pick<Manifest, "request" | "layout">): ArgsOf<"createRun">["batches"] {
  return layout.batches.map(({ task, from, stop }) => {
    const need = { resources: task.resources, requires: requirementsOf(task, requires) };
    const demand = encodeDemand({ kind: "rollout", tenant, priority, slots: 1, ...need });
    return { demand, from, stop };
  });
}
