// Decides what a finished verifier said. No I/O.
import { z } from "zod";
import { findMissingTools } from "./missing-tools.ts";
import {
  ctrfScores,
  lineScores,
  pytestScores,
  type Scores,
  SETA_STATUSES,
  TERMINAL_BENCH_STATUSES,
} from "./test-results.ts";

export const OUTPUT_FILE = "test-stdout.txt";
export const VERDICT_FILES = ["ctrf.json", "reward.txt", "reward.json"] as const;
export type VerdictFiles = Partial<Record<(typeof VERDICT_FILES)[number], string>>;

interface Evaluation {
  scores: Scores;
  file: string;
}

export interface Verdict {
  kind: "verdict";
  /** What SETA's reward functions work from. */
  evaluation: Evaluation;
  /** The task's own reward; where it gives none, whether all tests passed. */
  own: { reward: number; file: string };
}

export interface NoVerdict {
  kind: "timed_out" | "out_of_memory" | "tools_missing" | "no_verdict";
  /** Completes "The verifier ...". */
  reason: string;
}

export type VerifierOutcome = Verdict | NoVerdict;

/** Bounded, so that no sum of rewards overflows into a result that cannot be stored. */
const Reward = z.number().min(-1e100).max(1e100);
const RewardJson = z.record(z.string(), z.union([Reward, z.boolean().transform(Number)]));

export function meanOf(scores: Scores): number {
  return [...scores.values()].reduce((sum, score) => sum + score, 0) / scores.size;
}

function parseJson(text: string | undefined): unknown {
  try {
    return JSON.parse(text?.trim() ?? "");
  } catch {
    return undefined;
  }
}

function rewardTextScores(text = ""): Scores {
  const reward = /^[-+.\de]+$/i.test(text.trim()) ? Number(text) : Number.NaN;
  return new Map(Reward.safeParse(reward).success ? [["reward", reward]] : []);
}

function firstUsable(...sources: Evaluation[]): Evaluation | undefined {
  return sources.find(({ scores }) => scores.size > 0);
}

function verdictOfTests(evaluation: Evaluation): Verdict {
  const allPassed = [...evaluation.scores.values()].every((score) => score === 1);
  return { kind: "verdict", evaluation, own: { reward: Number(allPassed), file: evaluation.file } };
}

function toolsMissing(output: string): NoVerdict | undefined {
  const line = findMissingTools(output);
  return line === undefined
    ? undefined
    : { kind: "tools_missing", reason: `could not start its tests (${line.trim()})` };
}

/** Harbor's format. SETA and Harbor read the same files, in different orders. */
export function readRewardFileVerdict(output: string, files: VerdictFiles): VerifierOutcome {
  const tests = firstUsable(
    { file: "ctrf.json", scores: ctrfScores(parseJson(files["ctrf.json"])) },
    { file: OUTPUT_FILE, scores: pytestScores(output, SETA_STATUSES) },
    { file: OUTPUT_FILE, scores: lineScores(output) },
  );
  const text = { file: "reward.txt", scores: rewardTextScores(files["reward.txt"]) };
  const named = RewardJson.safeParse(parseJson(files["reward.json"])).data ?? {};
  const json = { file: "reward.json", scores: new Map(Object.entries(named)) };

  const ownSource = firstUsable(json, text);
  if (ownSource === undefined) {
    if (tests) return verdictOfTests(tests);
    const reason = "left no test results and no number in /logs/verifier/reward.txt or reward.json";
    return toolsMissing(output) ?? { kind: "no_verdict", reason };
  }
  const reward = ownSource.scores.get("reward") ?? meanOf(ownSource.scores);
  const doubt = tests === undefined && reward <= 0 ? toolsMissing(output) : undefined;
  return (
    doubt ?? {
      kind: "verdict",
      evaluation: tests ?? firstUsable(text) ?? json,
      own: { reward, file: ownSource.file },
    }
  );
}

/** Terminal-Bench 1's format. */
export function readPytestVerdict(output: string): VerifierOutcome {
  const scores = pytestScores(output, TERMINAL_BENCH_STATUSES);
  if (scores.size > 0) return verdictOfTests({ file: OUTPUT_FILE, scores });
  return toolsMissing(output) ?? { kind: "no_verdict", reason: "printed no pytest summary" };
}

/** The short form. With no output to expect, the exit code is all there is to go by. */
export function readOutputVerdict(stdout: string, exitCode: number, expected: string): Verdict {
  const words = (text: string): string => text.trim().split(/\s+/).join(" ");
  const matches = words(stdout) === words(expected) && (words(expected) !== "" || exitCode === 0);
  return verdictOfTests({
    file: OUTPUT_FILE,
    scores: new Map([["expected_output", Number(matches)]]),
  });
}
