import type { Readable } from "node:stream";
import { type ArchiveSource, type Sandbox, SYSTEM_PATH, shellQuote } from "@slotpool/protocol";
import { into } from "../placing.ts";
import { runCommand } from "../run-command.ts";

export const SOLUTION_FOLDER = "/solution";

/** Of a tar that is sent as a command's text, where a byte takes up to four. */
const MAX_INLINE_BYTES = 28 * 1024;
const INLINE_TIMEOUT_MS = 10_000;

/**
 * An upload costs the engine a process of its own, about 85 ms of CPU on Docker 20.10. So a small
 * solution goes to the sandbox's own tar, and is uploaded only if that does not work. No agent has
 * been there to tamper with it, which is why nothing else can be placed this way.
 */
export async function placeSolution(
  sandbox: Sandbox,
  { files, entry, user }: { files: ArchiveSource; entry: string; user: string | undefined },
  signal: AbortSignal,
): Promise<void> {
  const archive = async (): Promise<Readable> => into(SOLUTION_FOLDER, files);
  const bytes = await readIfSmall(await archive());
  if (bytes) {
    // Only root can give the files the owner that an upload does. An earlier step's entry would
    // pass for proof that tar worked.
    const mayUnpack = `[ -O / ] && [ ! -e ${SOLUTION_FOLDER} ]`;
    const command = `${mayUnpack} && printf '${asFormat(bytes)}' | tar -xpf - && [ -f ${shellQuote(entry)} ]`;
    const env = { PATH: SYSTEM_PATH, TAR_OPTIONS: "" };
    // As the solution's own user, whose shell is open already.
    const request = { command, env, user, cwd: "/", timeoutMs: INLINE_TIMEOUT_MS };
    if ((await runCommand(sandbox, request, signal)).exitCode === 0) return;
  }
  await sandbox.upload("/", archive, signal);
}

async function readIfSmall(archive: Readable): Promise<Buffer | undefined> {
  let bytes = Buffer.alloc(0);
  for await (const chunk of archive) {
    bytes = Buffer.concat([bytes, chunk]);
    if (bytes.length > MAX_INLINE_BYTES) return undefined;
  }
  return bytes;
}

/** What printf turns into these bytes, and single quotes leave alone. */
function asFormat(bytes: Buffer): string {
  const octal = (byte: string): string => `\\${byte.charCodeAt(0).toString(8).padStart(3, "0")}`;
  return bytes.toString("latin1").replace(/[^ -~]|['%\\]/g, octal);
}
