import type { Container } from "../sandbox/container.ts";
import script from "./kill-sessions.sh?raw";
import { runRootScript } from "./root-script.ts";
import { withoutComments } from "./scripts.ts";

const SCRIPT = withoutComments(script);

/** Kills whole sessions, and so their process groups, and returns once they are dead. */
export async function killSessions(container: Container, sessions: number[]): Promise<void> {
  try {
    const text = (await runRootScript(container, SCRIPT, sessions)).slice(-500);
    if (!text.endsWith("dead")) throw new Error(text || "the shell that kills it was cut short");
  } catch (error) {
    throw await container.explain("kill a command", error);
  }
}
