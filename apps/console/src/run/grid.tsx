import type { RecordedResult } from "@slotpool/protocol";
import type { CSSProperties, ReactNode } from "react";
import { plain, reward } from "../format.ts";
import { Card, Empty, Search, Table } from "../parts/basics.tsx";
import { useKept } from "../parts/kept-state.ts";
import { usePage } from "../parts/pages.tsx";
import { link } from "../route.ts";
import { passRate, type TaskRow } from "./summary.ts";
import type { Run } from "./use-run.ts";

/** A larger group takes several rows. */
const CELLS_IN_ROW = 64;
const ROWS = 25;

const ORDERS: Record<string, (row: TaskRow) => number> = {
  "In the run's order": ({ group }) => group,
  "Hardest first": (row) => passRate(row) ?? 2,
  "Most without a reward first": ({ graded, results }) => graded - results.size,
};

const LEGEND = {
  passed: "passed",
  partly: "part reward",
  failed: "no pass",
  lost: "no reward",
  running: "running",
  waiting: "waiting",
};

export function Grid({ run: { status, rows, underWay } }: { run: Run }): ReactNode {
  const [text, setText] = useKept("search", "");
  const [order, setOrder] = useKept("order", "");
  const running = new Set(underWay.running.map(({ group, index }) => `${group} ${index}`));
  const rank = ORDERS[order] ?? (() => 0);
  const lines = rows
    .filter(({ taskName }) => taskName.toLowerCase().includes(text.trim().toLowerCase()))
    .sort((a, b) => rank(a) - rank(b))
    .flatMap((row) => stepsTo(row.rollouts, CELLS_IN_ROW).map((from) => ({ row, from })));
  const [shown, pager] = usePage("tasks", lines, ROWS);
  const tools = (
    <>
      <select aria-label="Order" value={order} onChange={({ target }) => setOrder(target.value)}>
        {Object.keys(ORDERS).map((name) => (
          <option key={name}>{name}</option>
        ))}
      </select>
      <Search label="Find a task" text={text} onChange={setText} />
    </>
  );
  return (
    <Card title="Tasks by rollouts" tools={tools}>
      {lines.length === 0 ? (
        <Empty>No task matches.</Empty>
      ) : (
        <Table headings={["Task", "#Passed", "#Reward", "Rollouts"]}>
          {shown.map(({ row, from }) => (
            <tr key={`${row.group} ${from}`}>
              <td className="name">{plain(row.taskName)}</td>
              <td className="number">{from === 0 && `${row.passed} of ${row.graded}`}</td>
              <td className="number">
                {from === 0 && reward(row.graded > 0 ? row.rewardSum / row.graded : null)}
              </td>
              <td className="cells">
                {stepsTo(Math.min(row.rollouts - from, CELLS_IN_ROW), 1).map((offset) => (
                  <Cell
                    key={offset}
                    href={link("runs", status.id, row.group, from + offset)}
                    index={from + offset}
                    recorded={row.results.get(from + offset)}
                    isRunning={running.has(`${row.group} ${from + offset}`)}
                  />
                ))}
              </td>
            </tr>
          ))}
        </Table>
      )}
      <footer>
        <div className="legend muted">
          {Object.entries(LEGEND).map(([kind, meaning]) => (
            <span key={kind}>
              <span className={`cell ${kind}`} /> {meaning}
            </span>
          ))}
        </div>
        {pager}
      </footer>
    </Card>
  );
}

const stepsTo = (stop: number, step: number): number[] =>
  Array.from({ length: Math.ceil(stop / step) }, (_, at) => at * step);

function Cell(props: {
  href: string;
  index: number;
  recorded?: RecordedResult;
  isRunning: boolean;
}): ReactNode {
  const result = props.recorded?.result;
  let kind: keyof typeof LEGEND = props.isRunning ? "running" : "waiting";
  let meaning = LEGEND[kind];
  if (result?.reward === null) [kind, meaning] = ["lost", `no reward (${result.failure?.cause})`];
  else if (result) {
    kind = result.passed ? "passed" : result.reward > 0 ? "partly" : "failed";
    meaning = `reward ${reward(result.reward)}`;
  }
  const label = `Rollout ${props.index}: ${meaning}`;
  const style = { "--share": `${Math.min(result?.reward ?? 0, 1) * 100}%` } as CSSProperties;
  return (
    <a className={`cell ${kind}`} href={props.href} title={label} style={style}>
      <span className="unseen">{label}</span>
    </a>
  );
}
