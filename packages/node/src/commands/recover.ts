import { messageOf } from "@slotpool/protocol";
import type { Container } from "../sandbox/container.ts";
import { killSessions } from "./kill-sessions.ts";
import { parsePid } from "./marks.ts";
import { runRootScript } from "./root-script.ts";
import { withoutComments } from "./scripts.ts";
import script from "./take-stock.sh?raw";

const SCRIPT = withoutComments(script);

/**
 * Readies an adopted sandbox: kills the commands whose deadlines nobody enforces any more, and ends
 * the sandbox unless its programs on terminals are seen to have survived. The engine hangs up a
 * terminal whose reader dies with output unread. Never throws.
 */
export async function recover(container: Container, terminals: number[]): Promise<void> {
  try {
    const lines = (await runRootScript(container, SCRIPT, terminals)).split("\n");
    if (lines.at(-1) !== "done") throw new Error("its processes could not be listed");
    const pidsOf = (kind: string): number[] =>
      lines.flatMap((line) => (line.startsWith(`${kind} `) && parsePid(line.split(" ")[1])) || []);
    const surviving = pidsOf("terminal");
    if (!terminals.every((pid) => surviving.includes(pid))) {
      throw new Error("a program on a terminal ended meanwhile, perhaps because of that");
    }
    const commands = pidsOf("command");
    if (commands.length > 0) await killSessions(container, commands);
  } catch (error) {
    container.end(
      "node_lost",
      `The node manager restarted and gave the sandbox up: ${messageOf(error)}.`,
    );
  }
}
