import { frameReader, startExec } from "../engine/execs.ts";
import type { Container } from "../sandbox/container.ts";
import { ByteTail } from "../util/byte-tail.ts";
import { abortable, deferred, Scope } from "../util/waits.ts";

const TIMEOUT_MS = 60_000;
const OUTPUT_BYTES = 8192;

/**
 * Runs a script of ours, and returns the last that it printed. It runs as root in a Docker exec of
 * its own, since any held shell may have been stopped or imitated.
 */
export async function runRootScript(
  container: Container,
  script: string,
  pids: number[],
): Promise<string> {
  using scope = new Scope(container.signal).abortAfter(
    TIMEOUT_MS,
    () => new Error(`it still ran after ${TIMEOUT_MS / 1000} s`),
  );
  const argv = ["/bin/sh", "-c", script, "sh", ...pids.map(String)];
  const spec = { argv, user: "0", tty: false };
  const { socket } = await startExec(container.engine, container.name, spec, scope.signal);
  const said = new ByteTail(OUTPUT_BYTES);
  const closed = deferred();
  socket.on("close", closed.resolve).on(
    "data",
    frameReader((_, bytes) => said.push(bytes)),
  );
  await abortable(closed.promise, scope.signal).finally(() => socket.destroy());
  return said.last().toString().trim();
}
