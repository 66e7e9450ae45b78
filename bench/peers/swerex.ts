// SWE-ReX's Docker deployment, through swerex_driver.py.
import { join } from "node:path";
import { createInterface } from "node:readline";
import type { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import { provided, ROOT, startChild } from "../lib/processes.ts";
import type { Context } from "../lib/row.ts";

/** SWE-ReX logs to the same output. */
const REPLY = "reply ";
const STOP_TIMEOUT_MS = 60_000;

/** Resolves, once its sandbox is up, with what times commands for `durationMs`. */
export async function startSwerex(
  context: Context,
  image: string,
  durationMs: number,
): Promise<() => Promise<number[]>> {
  const python = join(provided("BENCH_SWEREX_VENV"), "bin/python");
  const driver = join(ROOT, "bench/peers/swerex_driver.py");
  const child = startChild(context, "swerex", [python, driver, image], { piped: true });
  const { stdin, stdout } = child.process;
  // Its exit is reported by `reply`.
  stdin?.on("error", () => {});
  // The driver stops its container once its input ends. An interrupt would cut that short.
  context.defer(() => {
    stdin?.end();
    return Promise.race([child.finished(), sleep(STOP_TIMEOUT_MS)]);
  });
  const lines = createInterface({ input: stdout as Readable })[Symbol.asyncIterator]();

  async function reply(): Promise<number[]> {
    for (let line = await lines.next(); !line.done; line = await lines.next()) {
      if (line.value.startsWith(REPLY)) return JSON.parse(line.value.slice(REPLY.length));
    }
    await child.finished();
    throw new Error("SWE-ReX's driver ended without a reply.");
  }

  await reply();
  return () => {
    stdin?.write(`${durationMs}\n`);
    return reply();
  };
}
