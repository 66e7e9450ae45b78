import type { Position, RolloutView } from "@slotpool/protocol";
import type { ReactNode } from "react";
import { runPath } from "../api.ts";
import { count, plain, reward } from "../format.ts";
import { Badge, Card, Empty, Loaded, Problem, Stat } from "../parts/basics.tsx";
import { usePoll } from "../polling.ts";
import { link } from "../route.ts";
import { Conversation } from "./conversation.tsx";
import { Timeline } from "./timeline.tsx";

const LIVE_POLL_MS = 1000;

const isRecorded = ({ state }: RolloutView): boolean => state === "recorded";

export function RolloutPage({ runId, group, index }: Position & { runId: string }): ReactNode {
  const path = `${runPath(runId)}/rollouts/${group}/${index}`;
  return (
    <Loaded from={usePoll(path, isRecorded, LIVE_POLL_MS)}>
      {(view) => (
        <>
          <div className="heading">
            <h1>
              {plain(view.taskName)} <span className="muted">#{index}</span>
            </h1>
            <Verdict view={view} />
          </div>
          <p className="muted">
            Rollout {runId}-{group}-{index} of <a href={link("runs", runId)}>this run</a>
            {view.result?.nodeId && plain(`, on node ${view.result.nodeId}`)}
          </p>
          <Outcome view={view} />
          {view.timings && <Timeline timings={view.timings} current={view.stage} />}
          <Story view={view} />
        </>
      )}
    </Loaded>
  );
}

function Verdict({ view: { state, stage, result } }: { view: RolloutView }): ReactNode {
  if (state === "waiting") return <Badge tone="plain">waiting</Badge>;
  if (!result) return <Badge tone="busy">{stage ? `running: ${stage}` : "running"}</Badge>;
  if (result.reward === null) return <Badge tone="warn">no reward</Badge>;
  return result.passed ? <Badge tone="good">passed</Badge> : <Badge tone="bad">no pass</Badge>;
}

function Outcome({ view: { result, earlierFailures } }: { view: RolloutView }): ReactNode {
  const { agent, failure, zeroReason, limitsHit = [] } = result ?? {};
  const earlier = earlierFailures.map(
    ({ stage, cause, message }, at) =>
      `Attempt ${at + 1} failed in ${stage} (${cause}): ${message}`,
  );
  return (
    <>
      {failure && <Problem>{`${failure.cause}, in ${failure.stage}: ${failure.message}`}</Problem>}
      {[...(zeroReason ? [zeroReason] : []), ...earlier].map((text) => (
        <p key={text} className="notice">
          {plain(text)}
        </p>
      ))}
      {result && (
        <div className="stats">
          <Stat
            label="Reward"
            value={reward(result.reward)}
            note={plain(result.rewardFile ?? "")}
          />
          {agent && (
            <>
              <Stat
                label="Turns"
                value={count(agent.turns)}
                note={`${count(agent.toolCalls)} tool calls`}
              />
              <Stat
                label="Tokens written"
                value={count(agent.completionTokens)}
                note={`${count(agent.promptTokens)} read`}
              />
              <Stat
                label="Limits hit"
                value={limitsHit.join(", ") || "none"}
                note={plain(`ended by ${agent.terminationReason}`)}
              />
            </>
          )}
        </div>
      )}
    </>
  );
}

function Story({ view: { story, state, problem, result } }: { view: RolloutView }): ReactNode {
  if (problem) return <Problem>{problem}</Problem>;
  if (!story) {
    const words = {
      waiting: "It waits for a slot.",
      running: "Asking its runner…",
      recorded: "It left no files.",
    };
    return <Empty>{words[state]}</Empty>;
  }
  const scores = Object.entries(result?.evaluation ?? {});
  return (
    <div className="halves story">
      <Conversation story={story} isLive={state === "running"} />
      <Card title="Verifier, notes and logs">
        <p className="links">
          {scores.map(([name, score]) => (
            <Badge key={name} tone={score >= 1 ? "good" : "bad"}>
              {plain(name)}: {reward(score)}
            </Badge>
          ))}
        </p>
        {story.files.length === 0 && (
          <Empty>{state === "running" ? "The verifier's log comes at the end." : "None."}</Empty>
        )}
        {story.files.map(({ name, text }) => (
          <details
            key={name}
            open={/^(verifier\/test-std|notes\/)/.test(name) || story.files.length === 1}
          >
            <summary>{plain(name)}</summary>
            <pre>{plain(text)}</pre>
          </details>
        ))}
      </Card>
    </div>
  );
}
