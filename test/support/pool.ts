import { once } from "node:events";
import { createInterface } from "node:readline";
import { spawnSlotpool } from "./cli.ts";
import { tempDir } from "./temp.ts";

type Options = { slots?: number; dataDir?: string; args?: string[]; env?: Record<string, string> };

/** Runs `slotpool up` on free ports. */
export async function startPool({ slots = 4, dataDir = tempDir(), args = [], env }: Options = {}) {
  const up = ["up", "--json", "--port", "0", "--slots", String(slots), "--data-dir", dataDir];
  const { child, done, output } = spawnSlotpool([...up, ...args], { env });
  const [line] = await Promise.race([
    once(createInterface({ input: child.stdout }), "line"),
    done.then(() => Promise.reject(new Error(`slotpool up exited:\n${output()}`))),
  ]);
  const { url, nodeId } = JSON.parse(line) as { url: string; nodeId: string };
  return {
    url,
    nodeId,
    dataDir,
    output,
    child,
    stop() {
      child.kill("SIGTERM");
      return done;
    },
  };
}
