import { frameReader, startExec } from "../engine/execs.ts";
import type { Container } from "../sandbox/container.ts";
import { ByteTail } from "../util/byte-tail.ts";
import { abortable, deferred, Scope } from "../util/waits.ts";
import script from "./kill-sessions.sh?raw";
import { withoutComments } from "./scripts.ts";

const KILL_TIMEOUT_MS = 60_000;
const SCRIPT = withoutComments(script);

/**
 * Kills whole sessions, and so their process groups, and returns once they are dead. It runs as
 * root in a Docker exec of its own, since any held shell may have been stopped or imitated.
 */
export async function killSessions(container: Container, sessions: number[]): Promise<void> {
  using scope = new Scope(container.signal).abortAfter(
    KILL_TIMEOUT_MS,
    () => new Error(`it still ran after ${KILL_TIMEOUT_MS / 1000} s`),
  );
  try {
    const argv = ["/bin/sh", "-c", SCRIPT, "sh", ...sessions.map(String)];
    const spec = { argv, user: "0", tty: false };
    const { socket } = await startExec(container.engine, container.name, spec, scope.signal);
    const said = new ByteTail(500);
    const closed = deferred();
    socket.on("close", closed.resolve).on(
      "data",
      frameReader((_, bytes) => said.push(bytes)),
    );
    await abortable(closed.promise, scope.signal).finally(() => socket.destroy());
    const text = said.last().toString().trim();
    if (!text.endsWith("dead")) throw new Error(text || "the shell that kills it was cut short");
  } catch (error) {
    throw await container.explain("kill a command", error);
  }
}
