import { stripVTControlCharacters } from "node:util";

/**
 * Signs that a verifier could not get or start its own tools. They are narrow on purpose: a check
 * that the agent's program exists, or that its server answers, fails in an untouched sandbox too,
 * and must stay a 0.
 */
const SIGNS = [
  /\b(?:pytest|uvx?|pip3?|bats|jest|mocha|vitest|npx): (?:command )?not found/,
  /No module named '?(?:pytest|pip)\b/,
  /Failed to spawn: `pytest`/,
  /pytest: error: unrecognized arguments/,
  /^E: (?:Failed to fetch|Unable to fetch|Unable to locate package|Package .* no installation)/,
  /^ERROR: (?:No matching distribution|Could not (?:find a version|install packages))/,
  /^(?:error:|\s*×) (?:Failed to (?:download|fetch)|Request failed|No solution found)/,
  /^npm (?:ERR!|error) (?:network|code (?:ENOTFOUND|EAI_AGAIN|ECONNRESET|ETIMEDOUT))/,
  /Could not resolve host|unable to resolve host address/,
  /^curl: \((?:7|28)\) Failed to connect to (?!localhost |127\.|0\.0\.0\.0 |::1 )/,
];

const MAX_LINE_CHARACTERS = 300;

/** The last line of a verifier's output that shows its tools to be missing. */
export function findMissingTools(output: string): string | undefined {
  return stripVTControlCharacters(output)
    .split(/\r?\n/)
    .map((line) => line.slice(0, MAX_LINE_CHARACTERS))
    .findLast((line) => SIGNS.some((sign) => sign.test(line)));
}
