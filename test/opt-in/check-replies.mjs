// Reports what came of a real model's replies. Fails unless every rollout had a reply and got a
// reward, and a command of the model's ran. Arguments: the folder of runs, then their names.
import { existsSync } from "node:fs";
import { join } from "node:path";
import { printTable, readJson, readTrials } from "./trials.mjs";

const [output, ...runs] = process.argv.slice(2);

/** A call that was refused, or could not run, has a result that begins with "Error". */
function commandsRun(folder) {
  if (!existsSync(join(folder, "trajectory.json"))) return 0;
  return readJson(folder, "trajectory.json").steps.flatMap((step) =>
    (step.observation?.results ?? []).filter(({ source_call_id: id, content }) => {
      const call = step.tool_calls?.find((candidate) => candidate.tool_call_id === id);
      return call?.function_name === "shell_exec" && !content.startsWith("Error");
    }),
  ).length;
}

const problems = [];
const rollouts = runs.flatMap((run) => {
  const trials = readTrials(join(output, run));
  if (trials.length === 0) problems.push(`The run "${run}" has no rollout.`);
  return trials.map(({ folder, info }) => {
    if (info.reward === null) problems.push(`No reward in ${folder}.`);
    else if (!info.agent_summary?.completion_tokens) problems.push(`No reply in ${folder}.`);
    return { run, info, ran: commandsRun(folder) };
  });
});
if (!rollouts.some(({ ran }) => ran > 0)) problems.push("No command of the model's ran.");

printTable([
  ["Replies", "Task", "Turns", "Calls", "Commands run", "Parse errors", "Ended by", "Reward"],
  ...rollouts.map(({ run, info: { task_name: task, agent_summary: agent, reward }, ran }) => [
    run,
    task,
    agent?.iteration_count ?? 0,
    agent?.total_tool_calls ?? 0,
    ran,
    agent?.parse_error_count ?? 0,
    agent?.termination_reason ?? "",
    reward,
  ]),
]);
const verdict = problems.join("\n") || "Every rollout got a reward, and the model's commands ran.";
console.log(`\n${verdict}\nThe files are in ${output}.`);
process.exitCode = problems.length === 0 ? 0 : 1;
