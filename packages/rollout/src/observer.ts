import { type RolloutProgress, type Stage, shownInput, storyOf } from "@slotpool/protocol";
import type { Transcript } from "./agents/transcript.ts";
import type { Usage } from "./model/chat.ts";

export interface ModelCall {
  durationMs: number;
  usage: Usage | null;
}

/** Lets a caller look into an attempt while it runs. Looking costs nothing until it is done. */
export class Observer {
  transcript: Transcript | undefined;
  /** Takes the attempt's secrets out of a text. */
  redact: (text: string) => string = (text) => text;
  private readonly stages: { stage: Stage; startMs: number }[] = [];

  constructor(readonly onModelCall: (call: ModelCall) => void) {}

  /** To be called from `onStage`. */
  enter(stage: Stage): void {
    this.stages.push({ stage, startMs: Date.now() });
  }

  progress(): RolloutProgress {
    const { stages, transcript } = this;
    const timings = stages.map(({ stage, startMs }, at) => [
      stage,
      { startMs, endMs: stages[at + 1]?.startMs ?? Date.now() },
    ]);
    const steps = (transcript?.steps ?? []).map(({ source, message, reasoning, calls = [] }) => ({
      source,
      message,
      reasoning,
      calls: calls.map((call) => ({
        name: call.name,
        input: shownInput(call.arguments),
        output: call.result,
      })),
    }));
    const notes = [...(transcript?.notes ?? [])].map(([name, text]) => ({
      name: `notes/${name}.md`,
      text,
    }));
    return {
      stage: stages.at(-1)?.stage ?? "lease",
      timings: Object.fromEntries(timings),
      story: storyOf(steps, notes, this.redact),
    };
  }
}
