// The driver, which launch.mjs runs in its namespaces. To exit is all the cleaning up that it needs.
import { cpSync, existsSync, mkdirSync, symlinkSync, writeFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { inspect } from "node:util";
import { messageOf } from "@slotpool/protocol";
import { check } from "./checker/check.ts";
import { Facts } from "./checker/facts.ts";
import { describeFigures, figuresOf } from "./checker/figures.ts";
import { History } from "./history.ts";
import { parseOptions } from "./options.ts";
import { planRounds } from "./plan.ts";
import { runSuite } from "./suite.ts";

const MIN_KNOWN_SHARE = 0.99;
const REPORT_MS = 15_000;
/** Longer than any outage together with the recovery from it. */
const MAX_STANDSTILL_MS = 240_000;

const { FAULTS_NAME: name = "", FAULTS_ROOT: root = "" } = process.env;
const startMs = Date.now();
const printed = new Set<string>();

function say(text: string): void {
  console.log(`${((Date.now() - startMs) / 1000).toFixed(0).padStart(5)} s  ${text}`);
}

/** Prints those that are new, and counts all. */
function reportViolations(history: History): number {
  const violations = check(history.entries);
  for (const { of, rule, message } of violations) {
    if (!printed.has(message)) say(`VIOLATION (${of}, ${rule}): ${message}`);
    printed.add(message);
  }
  return violations.length;
}

/** A copy, so that a build in the checkout does not change the daemons that start later. */
function keepBuild(dist: string, folder: string): string {
  cpSync(dist, join(folder, "dist"), { recursive: true });
  writeFileSync(join(folder, "package.json"), '{"type": "module"}');
  symlinkSync(join(root, "node_modules"), join(folder, "node_modules"));
  return join(folder, "dist/cli.js");
}

/** Reports progress, and rejects once the run is to end early. */
function supervise(history: History, facts: Facts, limitMs: number): Promise<never> {
  return new Promise((_, reject) => {
    process.stdin.resume().on("end", () => reject(new Error("The run was interrupted.")));
    process.on("uncaughtException", reject);
    setTimeout(() => reject(new Error(`The run took over ${limitMs / 1000} s.`)), limitMs);
    setInterval(() => {
      const results = facts.all("followed");
      say(`${results.length} results, ${facts.faults.length} faults`);
      reportViolations(history);
      if (Date.now() - (results.at(-1)?.atMs ?? startMs) > MAX_STANDSTILL_MS) {
        reject(new Error(`No result has come for ${MAX_STANDSTILL_MS / 1000} s.`));
      }
    }, REPORT_MS);
  });
}

async function main(): Promise<boolean> {
  const { seed, rollouts, faults, kinds, out, dist } = parseOptions(process.argv.slice(2));
  const folder = resolve(out ?? join(root, "outputs", name));
  const file = join(folder, "history.jsonl");
  if (existsSync(file)) throw new Error(`${folder} holds an earlier run. Name another folder.`);
  mkdirSync(folder, { recursive: true });
  say(`Seed ${seed}. The history and the logs go to ${folder}.`);

  const facts = new Facts();
  const history = new History(file, (entry) => facts.add(entry));
  const suite = runSuite({
    site: { name, logFolder: folder, history },
    facts,
    cli: keepBuild(dist ?? join(root, "dist"), folder),
    seed,
    rounds: planRounds(seed, faults, kinds),
    minRollouts: rollouts,
    say,
  });
  // About five times what it should take, and within what a timer can wait.
  const limitMs = Math.min(300_000 + Math.max(faults * 60_000, rollouts * 5000), 2 ** 31 - 1);
  await Promise.race([suite, supervise(history, facts, limitMs)]).catch((error) => {
    const cause = error.cause ? ` The last error: ${inspect(error.cause)}` : "";
    history.record({ type: "stuck", message: `${messageOf(error)}${cause}` });
  });

  const violations = reportViolations(history);
  const figures = figuresOf(history.entries);
  const passed = violations === 0 && figures.knownRewards >= MIN_KNOWN_SHARE * figures.rollouts;
  console.log(`\n${describeFigures(figures)}\nViolations: ${violations}`);
  say(`Seed ${seed} ${passed ? "passed" : "FAILED"}. See ${folder}.`);
  return passed;
}

try {
  process.exit((await main()) ? 0 : 1);
} catch (error) {
  console.error(`error: ${messageOf(error)}`);
  process.exit(2);
}
