import type { ReactNode } from "react";
import { counted, plain } from "../format.ts";
import { Badge, Card, Empty } from "../parts/basics.tsx";
import { link } from "../route.ts";
import { failuresOf } from "./summary.ts";
import type { Run } from "./use-run.ts";

const MAX_LINKS = 8;
const MAX_MESSAGE = 400;

export function Failures({ run }: { run: Run }): ReactNode {
  const groups = failuresOf(run.results);
  return (
    <Card title="Failures by cause">
      {groups.length === 0 && <Empty>No failure of the pool, the model server or a task.</Empty>}
      {groups.map(({ cause, final, retried, example }) => (
        <div key={cause} className="failure">
          <p>
            <Badge tone={final.length > 0 ? "warn" : "plain"}>{plain(cause)}</Badge>{" "}
            {counted(final.length, "rollout")} without a reward
            {retried > 0 && `, ${counted(retried, "attempt")} tried again`}
          </p>
          <p className="muted">{plain(example.slice(0, MAX_MESSAGE))}</p>
          <p className="links">
            {final.slice(0, MAX_LINKS).map(({ taskName, group, index }) => (
              <a key={`${group} ${index}`} href={link("runs", run.status.id, group, index)}>
                {plain(taskName)} #{index}
              </a>
            ))}
            {final.length > MAX_LINKS && `and ${final.length - MAX_LINKS} more`}
          </p>
        </div>
      ))}
    </Card>
  );
}
