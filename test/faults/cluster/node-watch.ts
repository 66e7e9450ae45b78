import { open } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import type { History } from "../history.ts";

const EVENTS: Record<string, "taken" | "given-up"> = {
  "sandbox started": "taken",
  "sandbox ended": "given-up",
};

/**
 * Records from a node's log when each sandbox was handed to its holder, and taken away. The engine
 * shows neither: a warm sandbox starts before it has a lease, and a teardown comes later.
 */
export async function watchNode(logFile: string, history: History): Promise<never> {
  const file = await open(logFile);
  for (let rest = ""; ; await sleep(100)) {
    const lines = (rest + (await file.readFile("utf8"))).split("\n");
    rest = lines.pop() ?? "";
    for (const line of lines.filter((each) => /^\{.*"sandboxId".*\}$/.test(each))) {
      const { msg, sandboxId: id, leaseId = "", time } = JSON.parse(line);
      const type = EVENTS[msg];
      if (type) history.record({ type, id, leaseId }, time);
    }
  }
}
