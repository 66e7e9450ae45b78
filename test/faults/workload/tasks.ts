// Tasks with known rewards. Each step of a solution leaves a mark as it starts and as it ends, and
// the verifier wants exactly those marks: a step that was cut, skipped or run twice, or a sandbox
// that was used before, earns SPOILED, which no task expects.
import { mkdirSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import type { SchedulerClient } from "@slotpool/client";
import type { Task } from "@slotpool/protocol";
import { loadDataset } from "@slotpool/tasks";
import { IMAGE } from "../cluster/image.ts";

const SPOILED = 0.125;

export interface KnownTask {
  name: string;
  reward: number;
  steps: string[];
  /** What the verifier wants besides the marks. */
  condition?: string;
  dockerfile?: string;
  wrecks?: boolean;
}

const step = (mark: string): string =>
  `printf '${mark}(' >>/app/marks; sleep 1; printf ')' >>/app/marks`;
const STEPS = [step("a"), step("b")];
const MARKS = "a()b()";

export const TASKS: KnownTask[] = [
  { name: "solved", reward: 1, steps: STEPS },
  { name: "half-solved", reward: 0.5, steps: STEPS },
  { name: "unsolved", reward: 0, steps: STEPS },
  {
    name: "built",
    reward: 0.75,
    steps: STEPS,
    dockerfile: `FROM ${IMAGE}\nCOPY Dockerfile /built\n`,
    condition: "[ -f /built ]",
  },
  {
    name: "server",
    reward: 0.25,
    steps: ["sleep 900 >/dev/null 2>&1 & echo $! >/app/pid", ...STEPS],
    condition: 'kill -0 "$(cat /app/pid)"',
  },
  { name: "wrecked", reward: 0, steps: [...STEPS, ": >/app/wrecked"], wrecks: true },
];

function filesOf({ name, reward, steps, condition, dockerfile }: KnownTask): object {
  const isRight = `[ "$(cat /app/marks)" = '${MARKS}' ] && ${condition ?? "true"}`;
  const verdict = `if ${isRight}; then echo ${reward}; else echo ${SPOILED}; fi`;
  const environment = dockerfile ? "" : `[environment]\ndocker_image = "${IMAGE}"\n`;
  return {
    "task.toml": `version = "1.0"\n${environment}`,
    "instruction.md": `task:${name}`,
    "solution/solve.sh": `#!/bin/bash\n${steps.join("\n")}\n`,
    "tests/test.sh": `#!/bin/bash\n[ ! -e /app/wrecked ] || exit\nsleep 0.5\n${verdict} >/logs/verifier/reward.txt\n`,
    ...(dockerfile && { "environment/Dockerfile": dockerfile }),
  };
}

export async function uploadTask(known: KnownTask, scheduler: SchedulerClient): Promise<Task> {
  const folder = join("/run/tasks", known.name);
  for (const [name, text] of Object.entries(filesOf(known))) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
  const [source] = (await loadDataset(folder)).tasks;
  if (!source) throw new Error(`${folder} holds no task.`);
  return source.pack(scheduler.blobs);
}
