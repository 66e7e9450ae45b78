import type { ReactNode } from "react";
import { count, counted, percent, plain, points } from "../format.ts";
import { Badge, Card, Empty, Loaded, Stat, Table } from "../parts/basics.tsx";
import { usePage } from "../parts/pages.tsx";
import { link } from "../route.ts";
import { compare } from "./comparison.ts";
import { type Run, useRun } from "./use-run.ts";

export function ComparePage({
  firstId,
  secondId,
}: {
  firstId: string;
  secondId: string;
}): ReactNode {
  const [first, second] = [useRun(firstId), useRun(secondId)];
  return (
    <>
      <h1>Two runs, paired by task</h1>
      <Loaded from={first}>
        {(a) => <Loaded from={second}>{(b) => <Pairs a={a} b={b} />}</Loaded>}
      </Loaded>
    </>
  );
}

function Pairs({ a, b }: { a: Run; b: Run }): ReactNode {
  const { pairs, unpaired, change, interval } = compare(a.rows, b.rows);
  const [shown, pager] = usePage("pairs", pairs, 25);
  const mean = (key: "before" | "after"): string =>
    percent(
      pairs.length > 0 ? pairs.reduce((sum, pair) => sum + pair[key], 0) / pairs.length : undefined,
    );
  const nameOf = ({ status, results }: Run): ReactNode => (
    <>
      <a href={link("runs", status.id)}>{plain(status.name || status.id)}</a>
      {results.length < status.total &&
        ` (${count(results.length)} of ${count(status.total)} results)`}
    </>
  );
  return (
    <>
      <p className="muted">
        A is {nameOf(a)}, and B is {nameOf(b)}.
      </p>
      <div className="stats">
        <Stat label="A passes" value={mean("before")} note="mean over paired tasks" />
        <Stat label="B passes" value={mean("after")} note="mean over paired tasks" />
        <Stat
          label="Change"
          value={change === undefined ? "–" : `${points(change)} points`}
          note={
            interval
              ? `95% interval ${interval.map(points).join(" to ")}`
              : "no spread, so no interval"
          }
          tone={interval && (interval[0] > 0 ? "good" : interval[1] < 0 ? "bad" : undefined)}
        />
        <Stat
          label="Paired"
          value={counted(pairs.length, "task")}
          note={`${count(unpaired)} not graded in both`}
        />
      </div>
      <Card title="Largest change first">
        {pairs.length === 0 ? (
          <Empty>No task was graded in both runs.</Empty>
        ) : (
          <Table headings={["Task", "#A", "#B", "#Change"]}>
            {shown.map(({ taskName, before, after }) => (
              <tr key={taskName}>
                <td>{plain(taskName)}</td>
                <td className="number">{percent(before)}</td>
                <td className="number">{percent(after)}</td>
                <td className="number">
                  {after === before ? (
                    "–"
                  ) : (
                    <Badge tone={after > before ? "good" : "bad"}>{points(after - before)}</Badge>
                  )}
                </td>
              </tr>
            ))}
          </Table>
        )}
        {pager}
      </Card>
    </>
  );
}
