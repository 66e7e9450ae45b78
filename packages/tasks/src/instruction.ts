import { invalid } from "./refusals.ts";

const CANARY_OR_BLANK = /^(<!--.*canary.*-->|#.*canary.*|)$/i;

/** Drops the leading comments that mark benchmark data, which no agent is meant to see. */
export function instructionFrom(text: string, path: string): string {
  const lines = text.split("\n");
  const start = lines.findIndex((line) => !CANARY_OR_BLANK.test(line.trim()));
  if (start === -1) throw invalid(path, "the instruction is empty. Say what the agent must do.");
  return lines.slice(start).join("\n");
}
