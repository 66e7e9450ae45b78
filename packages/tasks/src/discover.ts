import { existsSync, readdirSync, readFileSync, statSync } from "node:fs";
import { basename, dirname, join, parse } from "node:path";
import { readHarborTask } from "./formats/harbor.ts";
import { readShortForm } from "./formats/short-form.ts";
import { readTerminalBenchTask } from "./formats/terminal-bench.ts";
import { invalid } from "./refusals.ts";
import { TaskFolder } from "./task-folder.ts";
import type { Draft } from "./task-source.ts";
import { MAX_TEXT_FILE_BYTES, readBounded, readText } from "./text-file.ts";

/** Something in a dataset that may be a task. */
export interface Candidate {
  path: string;
  /** The folder's name, or the file's without its ending. */
  name: string;
  /** A short-form file may give its task another name. */
  isFile: boolean;
  /** Undefined for what is no task at all. Throws for a task that cannot be run. */
  read(): Draft | undefined;
}

const YAML_FILE = /\.ya?ml$/i;

/** Any of these shows that a folder with no config was meant as a task. */
const CONFIG_BY_SIGN = {
  "instruction.md": "task.toml",
  "tests/test.sh": "task.toml",
  "environment/Dockerfile": "task.toml",
  "run-tests.sh": "task.yaml",
  "task.yml": "task.yaml",
};

/** Looks at the text without parsing it, so that a task with a syntax error is still reported. */
function looksShortForm(path: string): boolean {
  const stats = statSync(path);
  if (!stats.isFile() || stats.size > MAX_TEXT_FILE_BYTES) return false;
  // With no NULs and no BOM, UTF-16 is recognised too, and then refused with its fix.
  const text = readFileSync(path, "latin1").replace(/\0|^[\x80-\xff]+/g, "");
  const has = (keys: string): boolean =>
    new RegExp(`(^|[{,])[ \\t]*["']?(${keys})["']?[ \\t]*:`, "im").test(text);
  return (
    !has("instruction|jobs") &&
    (has("run[_-]?tests|expected[_-]?output") || (has("description") && has("setup|solution")))
  );
}

function signOfTask(folder: TaskFolder): [sign: string, config: string] | undefined {
  const compose = "docker-compose.yaml";
  if (folder.has(compose) && readBounded(folder.where(compose)).includes("T_BENCH_")) {
    return [compose, "task.yaml"];
  }
  return Object.entries(CONFIG_BY_SIGN).find(([file]) => folder.has(file));
}

function readFolder(path: string): Draft | undefined {
  const folder = new TaskFolder(path);
  if (folder.has("task.toml")) return readHarborTask(folder);
  if (folder.has("task.yaml")) {
    return !folder.has("run-tests.sh") && looksShortForm(folder.resolve("task.yaml"))
      ? {
          ...readShortForm(folder.readText("task.yaml"), folder.where("task.yaml")),
          name: folder.name,
        }
      : readTerminalBenchTask(folder);
  }
  const [sign, config] = signOfTask(folder) ?? [];
  if (config === undefined) return undefined;
  throw invalid(
    folder.where(config),
    `no such file, though ${sign} is there. Add it, or move the folder out of the dataset.`,
  );
}

function folderCandidate(path: string): Candidate {
  return { path, name: basename(path), isFile: false, read: () => readFolder(path) };
}

function fileCandidate(path: string, isTask: (path: string) => boolean): Candidate {
  return {
    path,
    name: parse(path).name,
    isFile: true,
    read: () => (isTask(path) ? readShortForm(readText(path), path) : undefined),
  };
}

function isTaskFolder(path: string): boolean {
  const has = (file: string): boolean => existsSync(join(path, file));
  if (has("task.toml")) return true;
  return has("task.yaml") && (has("run-tests.sh") || !looksShortForm(join(path, "task.yaml")));
}

function listFolder(path: string): Candidate[] {
  const folders: Candidate[] = [];
  const files: Candidate[] = [];
  for (const entry of readdirSync(path, { withFileTypes: true })) {
    if (entry.name.startsWith(".") || entry.name === "__MACOSX") continue;
    const child = join(path, entry.name);
    // A dangling link counts as a folder, so that it is reported.
    const isFolder = entry.isSymbolicLink()
      ? !existsSync(child) || statSync(child).isDirectory()
      : entry.isDirectory();
    if (isFolder) folders.push(folderCandidate(child));
    else if (YAML_FILE.test(entry.name)) files.push(fileCandidate(child, looksShortForm));
  }
  return [...folders, ...files];
}

/** What may be a task at `path`, which exists. Of two with one name, the earlier has it. */
export function findCandidates(path: string): Candidate[] {
  if (statSync(path).isDirectory()) {
    if (isTaskFolder(path)) return [folderCandidate(path)];
    const isBrokenTask = ["tests/test.sh", "environment/Dockerfile"].some((sign) =>
      existsSync(join(path, sign)),
    );
    return isBrokenTask ? [folderCandidate(path)] : listFolder(path);
  }
  if (/^task\.(toml|yaml)$/.test(basename(path)) && isTaskFolder(dirname(path))) {
    return [folderCandidate(dirname(path))];
  }
  if (YAML_FILE.test(path)) return [fileCandidate(path, () => true)];
  throw invalid(path, "is not a dataset. Give a folder of tasks, a task's folder or a YAML file.");
}
