import type { LineStatus } from "@slotpool/protocol";
import type { ReactNode } from "react";
import { count, duration, plain } from "../format.ts";
import { Card, Empty, Loaded, Table } from "../parts/basics.tsx";
import { usePage } from "../parts/pages.tsx";
import { usePoll } from "../polling.ts";
import { link } from "../route.ts";

export function Line(): ReactNode {
  const line = usePoll<LineStatus>("line");
  const [shown, pager] = usePage("line", line.data?.entries ?? [], 20);
  return (
    <Card title="Who waits">
      <Loaded from={line}>
        {() =>
          shown.length === 0 ? (
            <Empty>Nobody waits.</Empty>
          ) : (
            <Table
              headings={["Place", "Waiter", "Tenant", "#Priority", "#Slots", "#Waited", "Why"]}
            >
              {shown.map(
                ({ place, kind, id, label, tenant, priority, slots, waitedMs, reason }) => (
                  <tr key={place}>
                    <td>{count(place)}</td>
                    <td>
                      {kind === "run" ? (
                        <a href={link("runs", id)}>{plain(label || id)}</a>
                      ) : (
                        plain(label || `lease ${id}`)
                      )}
                    </td>
                    <td>{tenant}</td>
                    <td className="number">{priority}</td>
                    <td className="number">{count(slots)}</td>
                    <td className="number">{duration(waitedMs)}</td>
                    <td>{plain(reason)}</td>
                  </tr>
                ),
              )}
            </Table>
          )
        }
      </Loaded>
      {pager}
    </Card>
  );
}
