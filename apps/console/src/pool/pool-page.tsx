import type { PoolStatus } from "@slotpool/protocol";
import { type ReactNode, useEffect, useState } from "react";
import { count } from "../format.ts";
import { Card, Loaded, Stat } from "../parts/basics.tsx";
import { Plot } from "../parts/plot.tsx";
import { usePoll } from "../polling.ts";
import { Line } from "./line.tsx";
import { isIll, Nodes } from "./nodes.tsx";

const MAX_SAMPLES = 300;

const sum = (values: number[]): number => values.reduce((a, b) => a + b, 0);
const heldOf = ({ nodes }: PoolStatus): number =>
  sum(nodes.map(({ capacity, freeSlots }) => capacity.slots - freeSlots));

export function PoolPage(): ReactNode {
  const status = usePoll<PoolStatus>("status");
  return (
    <>
      <h1>Pool</h1>
      <Loaded from={status}>
        {(pool) => (
          <>
            <Totals pool={pool} />
            <Nodes nodes={pool.nodes} onChange={status.refresh} />
            <Line />
            <Load pool={pool} />
          </>
        )}
      </Loaded>
    </>
  );
}

function Totals({ pool }: { pool: PoolStatus }): ReactNode {
  const { nodes, runners, waiting } = pool;
  const usable = nodes.filter(({ healthy, drained }) => healthy && !drained);
  const unwell = nodes.filter(isIll).length;
  const drained = nodes.length - usable.length - unwell;
  const places = sum(runners.map(({ capacity }) => capacity));
  return (
    <div className="stats">
      <Stat
        label="Slots held"
        value={count(heldOf(pool))}
        note={`${count(sum(usable.map(({ freeSlots }) => freeSlots)))} free`}
      />
      <Stat label="Waiting" value={count(waiting)} note="leases and rollouts" />
      <Stat
        label="Nodes at work"
        value={`${count(usable.length)} of ${count(nodes.length)}`}
        note={`${count(unwell)} unhealthy, ${count(drained)} drained or stopping`}
        tone={unwell > 0 || usable.length === 0 ? "bad" : undefined}
      />
      <Stat
        label="Runners"
        value={count(runners.length)}
        note={
          runners.length === 0
            ? "farm runs need one"
            : `${count(sum(runners.map(({ busy }) => busy)))} of ${count(places)} places busy`
        }
      />
    </div>
  );
}

function Load({ pool }: { pool: PoolStatus }): ReactNode {
  const [samples, setSamples] = useState<{ time: string; held: number; waiting: number }[]>([]);
  useEffect(() => {
    const time = new Date().toLocaleTimeString();
    const sample = { time, held: heldOf(pool), waiting: pool.waiting };
    setSamples((earlier) => [...earlier.slice(1 - MAX_SAMPLES), sample]);
  }, [pool]);
  return (
    <Card title="Load since this page opened">
      <Plot
        type="line"
        title="Count"
        labels={samples.map(({ time }) => time)}
        series={[
          { name: "Slots held", values: samples.map(({ held }) => held), colours: ["busy"] },
          { name: "Waiting", values: samples.map(({ waiting }) => waiting), colours: ["warn"] },
        ]}
      />
    </Card>
  );
}
