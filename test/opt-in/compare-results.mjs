// Prints the tests passed in each run of scripts/public-tasks, and fails unless they are as known.
// Arguments: the folder of runs, a file of "TASK,UNTOUCHED,SOLVED" lines, the env_types.
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { printTable, readTrials } from "./trials.mjs";

const [output, knownPath, ...envTypes] = process.argv.slice(2);
const runs = ["noop", "oracle"].flatMap((agent) =>
  envTypes.map((envType) => ({
    agent,
    envType,
    trials: readTrials(join(output, `${envType}_${agent}`)),
  })),
);

function testsPassed(trials, task) {
  const evaluation = trials.find(({ info }) => info.task_name === task)?.info.evaluation;
  if (!evaluation) return "no result";
  const scores = Object.values(evaluation);
  return `${scores.filter((score) => score === 1).length} of ${scores.length}`;
}

let mismatches = 0;
const rows = readFileSync(knownPath, "utf8")
  .trim()
  .split("\n")
  .map((line) => {
    const [task, noop, oracle] = line.split(",");
    const cells = runs.map(({ agent, trials }) => {
      const [seen, known] = [testsPassed(trials, task), { noop, oracle }[agent]];
      if (seen === known) return seen;
      mismatches++;
      return `${seen} (NOT ${known})`;
    });
    return [task, ...cells];
  });

printTable([
  ["Tests passed", ...runs.map((run) => run.agent)],
  ["", ...runs.map((run) => run.envType)],
  ...rows,
]);
const total = rows.length * runs.length;
console.log(
  `\n${total - mismatches} of ${total} results are as known. The files are in ${output}.`,
);
process.exitCode = mismatches === 0 ? 0 : 1;
