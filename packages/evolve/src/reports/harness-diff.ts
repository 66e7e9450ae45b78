import { structuredPatch } from "diff";
import type { HarnessFiles } from "../harness.ts";
import { html, type Markup } from "./markup.ts";

/** Past this many changed lines a file is shown as replaced, since diffing takes their square. */
const MAX_EDITS = 1000;

const LINE_CLASSES: Record<string, string> = { "+": "added", "-": "removed", "@": "hunk" };

/** One block for each file that differs. */
export function harnessDiff(before: HarnessFiles, after: HarnessFiles): Markup[] {
  const [was, is] = [new Map(Object.entries(before)), new Map(Object.entries(after))];
  return [...new Set([...was.keys(), ...is.keys()])]
    .sort()
    .filter((name) => was.get(name) !== is.get(name))
    .map((name) => {
      const note = was.has(name) ? (is.has(name) ? "" : " (removed)") : " (new)";
      const lines = changedLines(was.get(name) ?? "", is.get(name) ?? "").map(
        (line) => html`<span class="${LINE_CLASSES[line.charAt(0)] ?? ""}">${line}</span>`,
      );
      return html`<h4>${name}${note}</h4><pre>${lines}</pre>\n`;
    });
}

function changedLines(before: string, after: string): string[] {
  const patch = structuredPatch("", "", before, after, "", "", {
    context: 2,
    maxEditLength: MAX_EDITS,
  });
  if (patch) return patch.hunks.flatMap(({ newStart, lines }) => [`@@ line ${newStart}`, ...lines]);
  const marked = (mark: string, text: string): string[] =>
    (text ? text.split("\n") : []).map((line) => mark + line);
  return [...marked("-", before), ...marked("+", after)];
}
