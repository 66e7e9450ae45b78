import type { Position } from "@slotpool/protocol";
import type { ReactNode } from "react";
import { counted, plain } from "../format.ts";
import { Badge, Card, Empty } from "../parts/basics.tsx";
import { link } from "../route.ts";
import { failuresOf } from "./summary.ts";
import type { Run } from "./use-run.ts";

const MAX_LINKS = 8;
const MAX_MESSAGE = 400;

export function Failures({ run }: { run: Run }): ReactNode {
  const groups = failuresOf(run.results, run.underWay.retried);
  return (
    <Card title="Failures by cause">
      {groups.length === 0 && <Empty>No failure of the pool, the model server or a task.</Empty>}
      {groups.map(({ cause, final, retried, example }) => (
        <div key={cause} className="failure">
          <p>
            <Badge tone={final.length > 0 ? "warn" : "plain"}>{plain(cause)}</Badge>{" "}
            {counted(final.length, "rollout")} without a reward
            {retried.length > 0 && `, ${counted(retried.length, "attempt")} tried again`}
          </p>
          <p className="muted">{plain(example.slice(0, MAX_MESSAGE))}</p>
          <Links run={run} rollouts={[...new Set([...final, ...retried])]} />
        </div>
      ))}
    </Card>
  );
}

function Links({ run, rollouts }: { run: Run; rollouts: Position[] }): ReactNode {
  return (
    <p className="links">
      {rollouts.slice(0, MAX_LINKS).map(({ group, index }) => (
        <a key={`${group} ${index}`} href={link("runs", run.status.id, group, index)}>
          {plain(run.rows[group]?.taskName ?? "")} #{index}
        </a>
      ))}
      {rollouts.length > MAX_LINKS && `and ${counted(rollouts.length - MAX_LINKS, "other")}`}
    </p>
  );
}
