// Reads per-test results out of what a verifier printed or wrote.
import { stripVTControlCharacters } from "node:util";
import { z } from "zod";

/** 1 or 0 for each test, or a number for each name in a reward file. */
export type Scores = Map<string, number>;

/** The score of each status word that counts. */
export type StatusScores = Readonly<Record<string, number>>;

export const SETA_STATUSES: StatusScores = { PASSED: 1, FAILED: 0, ERROR: 0 };
export const TERMINAL_BENCH_STATUSES: StatusScores = {
  ...SETA_STATUSES,
  SKIPPED: 1,
  XFAIL: 1,
  XPASS: 0,
};

const SUMMARY_BANNER = /^=+ short test summary info =+$/;
const COLLECTION_ERROR =
  /^(?:_+ ERROR collecting |ImportError while loading conftest|!+ Interrupted: \d+ errors? during collection)/m;

const Ctrf = z.object({
  results: z.object({ tests: z.array(z.object({ name: z.string(), status: z.string() })) }),
});

/** A test that is reported twice, as with an error in its teardown, keeps its lower score. */
function record(scores: Scores, name: string, score: number): void {
  scores.set(name, Math.min(score, scores.get(name) ?? score));
}

function linesOf(output: string): string[] {
  return stripVTControlCharacters(output).split(/\r?\n/);
}

export function ctrfScores(report: unknown): Scores {
  const scores: Scores = new Map();
  for (const { name, status } of Ctrf.safeParse(report).data?.results.tests ?? []) {
    record(scores, name, status === "passed" ? 1 : 0);
  }
  return scores;
}

/** Results from pytest's short summaries alone, so that what a test printed is not one. */
export function pytestScores(output: string, statuses: StatusScores): Scores {
  const scores: Scores = new Map();
  let inSummary = false;
  for (const line of linesOf(output)) {
    if (line.startsWith("=")) inSummary = SUMMARY_BANNER.test(line);
    const [, status = "", rest] = (inSummary && /^([A-Z]+) (.+)/.exec(line)) || [];
    const score = statuses[status];
    if (rest !== undefined && score !== undefined) record(scores, testIdOf(rest), score);
  }
  if (scores.size === 0 && COLLECTION_ERROR.test(stripVTControlCharacters(output))) {
    scores.set("collection", 0);
  }
  return scores;
}

/** A test's captured output is printed before the real summary, and may hold one of its own. */
export function countSummaries(output: string): number {
  return linesOf(output).filter((line) => SUMMARY_BANNER.test(line)).length;
}

/** Drops the " - reason" after a test's id, whose [parameters] may hold " - " themselves. */
function testIdOf(text: string): string {
  const end = /^[^\s[]+\[/.test(text) ? text.indexOf("] - ") + 1 : text.indexOf(" - ");
  return (end > 0 ? text.slice(0, end) : text).trim();
}

/** Results from any other runner: lines that start with PASSED or FAILED, by their next word. */
export function lineScores(output: string): Scores {
  const scores: Scores = new Map();
  for (const line of linesOf(output)) {
    // unittest closes with "FAILED (failures=1)", which names no test.
    const [, status, name] = /^(PASSED|FAILED):?\s+([^\s(]\S*)/.exec(line) ?? [];
    if (name !== undefined) record(scores, name, status === "PASSED" ? 1 : 0);
  }
  return scores;
}
