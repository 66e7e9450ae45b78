// Signs that a verifier could not get or start its own tools. They are narrow on purpose: a check
// that the agent's program exists, or that its server answers, fails in an untouched sandbox too,
// and must stay a 0.
import { stripVTControlCharacters } from "node:util";

const DOWNLOAD_FAILED = [
  /^E: (?:Failed to fetch|Unable to fetch|Unable to locate package|Package .* no installation)/,
  /^ERROR: (?:No matching distribution|Could not (?:find a version|install packages))/,
  /^(?:error:|\s*×) (?:Failed to (?:download|fetch)|Request failed|No solution found)/,
  /^npm (?:ERR!|error) (?:network|code (?:ENOTFOUND|EAI_AGAIN|ECONNRESET|ETIMEDOUT))/,
  /Could not resolve host|unable to resolve host address/,
  /^curl: \((?:7|28)\) Failed to connect to (?!localhost |127\.|0\.0\.0\.0 |::1 )/,
];

const NO_TEST_RUNNER = [
  /\b(?:pytest|uvx?): (?:command )?not found/,
  /No module named '?pytest\b/,
  /Failed to spawn: `pytest`/,
  /pytest: error: unrecognized arguments/,
];

const MAX_LINE_CHARACTERS = 300;

export interface MissingTools {
  /** Unlike a runner that is simply absent, this may pass with time. */
  downloadFailed: boolean;
  evidence: string;
}

export function findMissingTools(output: string): MissingTools | undefined {
  const lines = stripVTControlCharacters(output)
    .split(/\r?\n/)
    .map((line) => line.slice(0, MAX_LINE_CHARACTERS));
  const lastWith = (signs: RegExp[]): string | undefined =>
    lines.findLast((line) => signs.some((sign) => sign.test(line)))?.trim();
  const download = lastWith(DOWNLOAD_FAILED);
  const evidence = download ?? lastWith(NO_TEST_RUNNER);
  return evidence === undefined ? undefined : { downloadFailed: download !== undefined, evidence };
}
