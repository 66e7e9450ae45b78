import { randomUUID } from "node:crypto";
import {
  Done,
  type Terminal,
  type TerminalOutput,
  TerminalReadReply,
  type TerminalRequest,
} from "@slotpool/protocol";
import { ignoreEnded, type SandboxLink } from "./sandbox-link.ts";

export async function remoteTerminal(
  sandbox: SandboxLink,
  request: TerminalRequest,
): Promise<Terminal> {
  const path = `/terminals/${randomUUID()}`;
  await sandbox.ask({ method: "PUT", path, json: request }, Done);

  // Requests in flight together could arrive in any order.
  let last: Promise<unknown> = Promise.resolve();
  const putInOrder = async (suffix: string, json: object): Promise<void> => {
    const sent = last.then(() => sandbox.ask({ method: "PUT", path: path + suffix, json }, Done));
    last = sent.catch(() => {});
    await sent;
  };

  return {
    write: (bytes) => putInOrder(`/writes/${randomUUID()}`, { base64: bytes.toString("base64") }),
    resize: (columns, rows) => putInOrder("/size", { columns, rows }),
    async read(offset, waitMs, signal): Promise<TerminalOutput> {
      const query = { offset, waitMs };
      const { base64, ...position } = await sandbox.ask(
        { method: "GET", path: `${path}/output`, query, signal },
        TerminalReadReply,
      );
      return { bytes: Buffer.from(base64, "base64"), ...position };
    },
    async close(): Promise<void> {
      await sandbox.ask({ method: "DELETE", path }, Done).catch(ignoreEnded);
    },
  };
}
