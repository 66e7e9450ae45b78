import type { RolloutStory, ShownStep } from "@slotpool/protocol";
import type { ReactNode } from "react";
import { counted, plain } from "../format.ts";
import { Card, Empty } from "../parts/basics.tsx";

export function Conversation({
  story,
  isLive,
}: {
  story: RolloutStory;
  isLive: boolean;
}): ReactNode {
  const { steps, omittedSteps } = story;
  const numbered = steps.map((step, at) => ({ step, number: omittedSteps + at }));
  return (
    <Card title="Conversation">
      {omittedSteps > 0 && (
        <Empty>{counted(omittedSteps, "earlier step")} did not fit. trajectory.json has all.</Empty>
      )}
      {steps.length === 0 && (
        <Empty>{isLive ? "The agent has not started." : "None was recorded."}</Empty>
      )}
      {numbered.map(({ step, number }) => (
        <Step key={number} step={step} isLive={isLive} />
      ))}
    </Card>
  );
}

function Step({ step, isLive }: { step: ShownStep; isLive: boolean }): ReactNode {
  const { source, message, reasoning } = step;
  if (source === "system") return <Folded title="System prompt" text={message} />;
  const calls = step.calls.map((call, number) => ({ ...call, number }));
  return (
    <article className={source === "agent" ? "step agent" : "step"}>
      <h3>{plain(source)}</h3>
      {reasoning && <Folded title="Reasoning" text={reasoning} />}
      {message && <p className="text">{plain(message)}</p>}
      {calls.map(({ number, name, input, output }) => (
        <div key={number} className="call">
          <pre className="input">
            <span className="muted">{plain(name)} </span>
            {plain(input)}
          </pre>
          <pre className={output ? undefined : "muted"}>
            {output === undefined
              ? isLive
                ? "Running…"
                : "Stopped before any result."
              : plain(output) || "No output."}
          </pre>
        </div>
      ))}
    </article>
  );
}

const Folded = ({ title, text }: { title: string; text: string }): ReactNode => (
  <details>
    <summary className="muted">{title}</summary>
    <p className="text">{plain(text)}</p>
  </details>
);
