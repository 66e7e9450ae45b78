import type { ReactNode } from "react";
import { call, runPath } from "../api.ts";
import { count, dateTime, percent, plain, reward } from "../format.ts";
import { Action, Bar, Card, Empty, Loaded, Stat } from "../parts/basics.tsx";
import { Plot } from "../parts/plot.tsx";
import { Failures } from "./failures.tsx";
import { Grid } from "./grid.tsx";
import { StateBadge } from "./state-badge.tsx";
import { meanStageSeconds, passRate, STAGES, totalOf } from "./summary.ts";
import { type Run, useRun } from "./use-run.ts";

export function RunPage({ runId }: { runId: string }): ReactNode {
  return (
    <Loaded from={useRun(runId)}>
      {(run) => (
        <>
          <Heading run={run} />
          <Totals run={run} />
          <Grid run={run} />
          <div className="halves">
            <Failures run={run} />
            <Times run={run} />
          </div>
        </>
      )}
    </Loaded>
  );
}

function Heading({ run: { status } }: { run: Run }): ReactNode {
  return (
    <>
      <div className="heading">
        <h1>{plain(status.name || status.id)}</h1>
        <StateBadge run={status} />
        {status.state === "running" && (
          <Action
            label="Cancel run"
            question="Cancel this run? Rollouts that have not finished get no reward."
            act={() => call(`${runPath(status.id)}/cancel`, "POST")}
          />
        )}
      </div>
      <p className="muted">
        {plain(`${status.id} · started ${dateTime(status.createdAtMs)} · tenant ${status.tenant}`)}
        {status.waitReason && plain(` · ${status.waitReason}`)}
      </p>
    </>
  );
}

function Totals({ run: { status, results, rows } }: { run: Run }): ReactNode {
  const total = totalOf(rows);
  const { graded, passed, rewardSum } = total;
  const lost = results.length - graded;
  const activity =
    results.length < status.recorded
      ? `reading results: ${count(results.length)} so far`
      : `${count(status.running)} running, ${count(status.waiting)} waiting`;
  return (
    <>
      <Bar
        parts={[
          ["good", passed],
          ["bad", graded - passed],
          ["warn", lost],
          ["busy", status.running],
        ]}
        total={status.total}
      />
      <div className="stats">
        <Stat
          label="Done"
          value={`${count(status.recorded)} of ${count(status.total)}`}
          note={activity}
        />
        <Stat
          label="Passed"
          value={percent(passRate(total))}
          note={`${count(passed)} of ${count(graded)} graded`}
        />
        <Stat
          label="Mean reward"
          value={reward(graded > 0 ? rewardSum / graded : null)}
          note="of those graded"
        />
        <Stat
          label="No reward"
          value={count(lost)}
          note="not the agent's failures"
          tone={lost > 0 ? "warn" : undefined}
        />
      </div>
    </>
  );
}

function Times({ run }: { run: Run }): ReactNode {
  const values = meanStageSeconds(run.results);
  return (
    <Card title="Where the time went">
      {values ? (
        <Plot
          type="bar"
          title="Mean seconds for a rollout"
          labels={[...STAGES]}
          series={[{ name: "Seconds", values, colours: [...STAGES] }]}
        />
      ) : (
        <Empty>No rollout has finished.</Empty>
      )}
    </Card>
  );
}
