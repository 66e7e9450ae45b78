import { addAbortSignal, type Readable } from "node:stream";

const MAX_LINE_CHARACTERS = 16 * 1024 * 1024;

/** The messages of one of the engine's progress or event streams. */
export async function* jsonLines<T>(stream: Readable, signal: AbortSignal): AsyncGenerator<T> {
  let pending = "";
  for await (const text of addAbortSignal(signal, stream).setEncoding("utf8")) {
    const lines = (text as string).split("\n");
    lines[0] = pending + lines[0];
    pending = lines.pop() ?? "";
    if (pending.length > MAX_LINE_CHARACTERS) throw new Error("it sent a message with no end");
    for (const line of lines) if (line.trim()) yield JSON.parse(line);
  }
  if (pending.trim()) yield JSON.parse(pending);
}
