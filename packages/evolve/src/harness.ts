// A harness is the text files in a method's `harness/` folder.
import { isUtf8 } from "node:buffer";
import { existsSync, lstatSync, mkdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { dirname, join } from "node:path";
import { HARNESS_FOLDER, type Harness, MAX_HARNESS_BYTES } from "@slotpool/protocol";
import { invalid } from "./experiment/input.ts";
import { listFiles } from "./files.ts";

/** Content by relative path. */
export type HarnessFiles = Record<string, string>;

export const SYSTEM_FILE = "system.md";
export const LESSONS_FILE = "lessons.md";
export const MAX_HARNESS_FILES = 200;
const MAX_SUMMARY_CHARACTERS = 200;

export const harnessFolder = (stateDir: string): string => join(stateDir, "harness");

/** Throws `invalid_config` for what cannot be sent to an agent. A missing folder is empty. */
export function readHarness(folder: string): HarnessFiles {
  if (!existsSync(folder)) return {};
  if (!lstatSync(folder).isDirectory()) throw invalid("The harness is not a folder.");
  const names = listFiles(folder).filter((name) => !/(^|\/)(\.git|__pycache__)\//.test(name));
  const bytes = names.reduce((total, name) => total + lstatSync(join(folder, name)).size, 0);
  if (names.length > MAX_HARNESS_FILES || bytes > MAX_HARNESS_BYTES) {
    throw invalid(
      `The harness has ${names.length} files of ${bytes} bytes in all. It may have ` +
        `${MAX_HARNESS_FILES} files and ${MAX_HARNESS_BYTES} bytes.`,
    );
  }
  const read = (name: string): string => {
    const path = join(folder, name);
    const content = lstatSync(path).isFile() ? readFileSync(path) : undefined;
    if (content && isUtf8(content) && !content.includes(0)) return content.toString();
    throw invalid(`The harness's ${name} is not a file of UTF-8 text, as all of them must be.`);
  };
  return Object.fromEntries(names.map((name) => [name, read(name)]));
}

export function writeHarness(folder: string, files: HarnessFiles): void {
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(folder, name)), { recursive: true });
    writeFileSync(join(folder, name), text);
  }
}

/** What a rollout is given. An empty harness leaves the agent exactly as it is in an eval. */
export function presentHarness(harness: HarnessFiles): Harness {
  const { [SYSTEM_FILE]: system = "", [LESSONS_FILE]: lessons = "", ...files } = harness;
  const catalogue = (folder: string, heading: string): string => {
    const lines = Object.entries(files)
      .filter(([name]) => new RegExp(`^${folder}/([^/]+|[^/]+/SKILL\\.md)$`).test(name))
      .map(([name, text]) => `- ${HARNESS_FOLDER}/${name}: ${summaryOf(text)}`);
    return lines.length > 0 ? [heading, ...lines].join("\n") : "";
  };
  const parts = [
    lessons.trim(),
    catalogue("skills", "Guides that you can read when one fits the task:"),
    catalogue("tools", "Programs that you can run from the shell:"),
  ].filter(Boolean);
  return {
    systemPrompt: system.trim() || undefined,
    preamble: parts.length > 0 ? [...parts, "Your task:"].join("\n\n") : undefined,
    files,
  };
}

/** A `description:` line, or else the first line that says something, without its comment marks. */
function summaryOf(text: string): string {
  const line =
    /^\W*description:(.+)$/im.exec(text)?.[1] ??
    text.split("\n").find((each) => !each.startsWith("#!") && /\p{L}/u.test(each));
  return (line ?? "")
    .replace(/^[\s#/"'*]+/, "")
    .trim()
    .slice(0, MAX_SUMMARY_CHARACTERS);
}
