import { randomUUID } from "node:crypto";
import {
  ByteLog,
  type Command,
  type CommandEnd,
  CommandLine,
  type CommandOutput,
  Done,
  type ExecRequest,
  type ExecResult,
  type Output,
  type OutputListener,
} from "@slotpool/protocol";
import { ignoreEnded, type SandboxLink } from "./sandbox-link.ts";

export function remoteCommand(
  sandbox: SandboxLink,
  request: ExecRequest,
  onOutput?: OutputListener,
): Command {
  const path = `/commands/${randomUUID()}`;
  const result = sandbox.run(undefined, (signal) =>
    collect(sandbox, path, request, signal, onOutput),
  );
  result.catch(() => {});
  return {
    result,
    async kill(): Promise<void> {
      await sandbox.ask({ method: "DELETE", path }, Done).catch(ignoreEnded);
    },
  };
}

/** Starts the command and reads its output. A repeat asks only for what has not arrived. */
async function collect(
  { node, path: sandboxPath }: SandboxLink,
  path: string,
  json: ExecRequest,
  signal: AbortSignal,
  onOutput?: OutputListener,
): Promise<ExecResult> {
  const logs = { stdout: new ByteLog(), stderr: new ByteLog() };
  const take = (line: CommandOutput | CommandEnd): CommandEnd | undefined => {
    if ("outcome" in line) return line;
    const bytes = Buffer.from(line.base64, "base64");
    logs[line.stream].append(bytes);
    onOutput?.(line.stream, bytes);
    return undefined;
  };
  const end = await node.persist(signal, (current) => {
    const query = { stdoutOffset: logs.stdout.length, stderrOffset: logs.stderr.length };
    const call = { method: "PUT", path: sandboxPath + path, query, json, signal } as const;
    return node.read(call, CommandLine, current, take);
  });
  return { ...end, stdout: split(logs.stdout, end.stdout), stderr: split(logs.stderr, end.stderr) };
}

function split(log: ByteLog, { headBytes, droppedBytes }: CommandEnd["stdout"]): Output {
  return { head: log.slice(0, headBytes), droppedBytes, tail: log.slice(headBytes) };
}
