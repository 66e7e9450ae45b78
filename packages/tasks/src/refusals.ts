import { messageOf, SlotpoolError } from "@slotpool/protocol";

/** `where` is a file, with its line if that is known. `problem` ends with the fix. */
export function invalid(where: string, problem: string): SlotpoolError {
  return new SlotpoolError("invalid_task", `${where}: ${problem}`);
}

export function unsupported(where: string, needs: readonly string[], fix?: string): SlotpoolError {
  return new SlotpoolError(
    "unsupported_task",
    `${where}: slotpool does not support ${needs.join(", nor ")}. ` +
      (fix ?? "Leave this task out, or change it to do without."),
  );
}

/** Turns the file system's complaint about a task into a refusal. Anything else is kept. */
export function asRefusal(error: unknown, taskPath: string): unknown {
  return error instanceof Error && "syscall" in error
    ? invalid(taskPath, `cannot be read (${messageOf(error)}). Check that path and its owner.`)
    : error;
}

function editDistance(a: string, b: string): number {
  let above = Array.from({ length: b.length + 1 }, (_, column) => column);
  for (let row = 0; row < a.length; row++) {
    const current = [row + 1];
    for (let column = 0; column < b.length; column++) {
      const replace = (above[column] ?? 0) + (a[row] === b[column] ? 0 : 1);
      current.push(Math.min(replace, (above[column + 1] ?? 0) + 1, (current[column] ?? 0) + 1));
    }
    above = current;
  }
  return above[b.length] ?? 0;
}

/** A sentence, with a space before it, that suggests the nearest known word. Empty if none is near. */
export function didYouMean(
  word: string,
  known: Iterable<string>,
  maxEdits = Math.max(2, Math.floor(word.length / 2)),
): string {
  const typed = word.slice(0, 255).toLowerCase();
  let best = { distance: maxEdits + 1, sentence: "" };
  for (const candidate of known) {
    const lower = candidate.toLowerCase();
    const distance = lower.startsWith(`${typed}_`) ? 1 : editDistance(typed, lower);
    if (distance < best.distance) best = { distance, sentence: ` Did you mean "${candidate}"?` };
  }
  return best.sentence;
}
