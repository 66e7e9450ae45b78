// The Compose CLI as SETA's node manager calls it: a project for each sandbox, a process for each step.
import { randomUUID } from "node:crypto";
import { writeFile } from "node:fs/promises";
import { join } from "node:path";
import { output } from "../lib/processes.ts";
import type { Context } from "../lib/row.ts";
import { LIMITS, type StartBox, tidied } from "./contender.ts";

export async function composeBoxes(context: Context, image: string): Promise<StartBox> {
  const file = join(context.folder, "compose.json");
  const limits = { cpus: String(LIMITS.cpus), memory: `${LIMITS.memoryMiB}M` };
  const main = {
    image,
    command: ["sh", "-c", "sleep infinity"],
    deploy: { resources: { limits } },
  };
  await writeFile(file, JSON.stringify({ services: { main } }));

  return tidied(context, async () => {
    const project = `slotpool-bench-${randomUUID()}`;
    const compose = async (...args: string[]): Promise<void> => {
      await output(["docker", "compose", "-p", project, "-f", file, ...args]);
    };
    const remove = (): Promise<void> => compose("down", "-t", "2");
    await compose("up", "-d").catch(async (error: unknown) => {
      await remove();
      throw error;
    });
    return { run: (command) => compose("exec", "-T", "main", "bash", "-c", command), remove };
  });
}
