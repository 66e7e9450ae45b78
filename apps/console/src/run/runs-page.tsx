import type { RunList } from "@slotpool/protocol";
import { type ReactNode, useState } from "react";
import { count, dateTime, plain } from "../format.ts";
import { Bar, Card, Empty, Loaded, Table } from "../parts/basics.tsx";
import { Pager } from "../parts/pages.tsx";
import { usePoll } from "../polling.ts";
import { link } from "../route.ts";
import { StateBadge } from "./state-badge.tsx";

const PAGE = 50;

export function RunsPage(): ReactNode {
  const [from, setFrom] = useState(0);
  const [chosen, setChosen] = useState<string[]>([]);
  const list = usePoll<RunList>(`runs?offset=${from}&limit=${PAGE}`);
  const toggle = (id: string): void =>
    setChosen(
      chosen.includes(id) ? chosen.filter((each) => each !== id) : [...chosen.slice(-1), id],
    );
  const tools =
    chosen.length === 2 ? (
      <a className="button" href={link("compare", ...chosen)}>
        Compare
      </a>
    ) : (
      (list.data?.total ?? 0) > 1 && <span className="muted">Tick two runs to compare them.</span>
    );
  return (
    <>
      <h1>Runs</h1>
      <Loaded from={list}>
        {({ runs, total }) => (
          <Card title="Newest first" tools={tools}>
            {total === 0 ? (
              <Empty>
                No runs yet. <code>slotpool eval --config eval_farm</code> submits one.
              </Empty>
            ) : (
              <Table headings={["", "Run", "State", "Progress", "#Rollouts", "Tenant", "Started"]}>
                {runs.map((run) => (
                  <tr key={run.id}>
                    <td>
                      <input
                        type="checkbox"
                        aria-label={`Compare ${run.id}`}
                        checked={chosen.includes(run.id)}
                        onChange={() => toggle(run.id)}
                      />
                    </td>
                    <td>
                      <a href={link("runs", run.id)}>{plain(run.name || run.id)}</a>
                    </td>
                    <td>
                      <StateBadge run={run} />
                    </td>
                    <td>
                      <Bar
                        parts={[
                          ["plain", run.recorded],
                          ["busy", run.running],
                        ]}
                        total={run.total}
                      />
                    </td>
                    <td className="number">
                      {count(run.recorded)} of {count(run.total)}
                    </td>
                    <td>{run.tenant}</td>
                    <td className="muted">{dateTime(run.createdAtMs)}</td>
                  </tr>
                ))}
              </Table>
            )}
            <Pager from={from} size={PAGE} total={total} onMove={setFrom} />
          </Card>
        )}
      </Loaded>
    </>
  );
}
