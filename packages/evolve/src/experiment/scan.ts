// A folder of Harbor tasks as a task index, with the ids and attributes that SEAGym gives them.
import { readdirSync, readFileSync } from "node:fs";
import { basename, join } from "node:path";
import { messageOf } from "@slotpool/protocol";
import { parse } from "smol-toml";
import { isObject } from "../python/values.ts";
import { type Fields, invalid } from "./input.ts";

const DATA_CATEGORY =
  /scientific-computing|applied-statistics|machine-learning|simulation|data|optimization/;

export function scanTasks(root: string): Fields[] {
  const folders = taskFolders(root);
  if (folders.length > 0) return folders.map((folder) => recordOf(root, folder));
  throw invalid(`${root} holds no task.toml. Give a folder of Harbor tasks, or a task index.`);
}

function taskFolders(folder: string): string[] {
  return readdirSync(folder, { withFileTypes: true }).flatMap((entry) => {
    if (entry.isDirectory()) return taskFolders(join(folder, entry.name));
    return entry.name === "task.toml" ? [folder] : [];
  });
}

function recordOf(root: string, folder: string): Fields {
  const toml = readToml(join(folder, "task.toml"));
  const task = isObject(toml.task) ? toml.task : {};
  const metadata = isObject(toml.metadata) ? toml.metadata : {};
  const dataset = basename(root);
  const id = String(task.name || basename(folder));
  const texts = (value: unknown): string[] => (value ? [value].flat().map(String) : []);
  return {
    task_id: id,
    source: {
      type: "harbor",
      dataset,
      dataset_path: root,
      dataset_version: String(toml.version ?? "unknown"),
      task_name: basename(folder),
      registry_task_name: id,
      local_path: folder,
    },
    attributes: {
      domain: domainOf(dataset, id, String(metadata.category ?? "").toLowerCase()),
      task_type: String(metadata.category || "unknown"),
      difficulty: String(metadata.difficulty || "unknown"),
      source_benchmark: dataset,
      skills: texts(task.keywords),
      tags: texts(metadata.tags),
    },
  };
}

function readToml(path: string): Fields {
  try {
    return parse(new TextDecoder().decode(readFileSync(path)));
  } catch (error) {
    throw invalid(`Cannot read ${path}: ${messageOf(error)}`);
  }
}

function domainOf(dataset: string, id: string, category: string): string {
  const isCode =
    /swe-bench/i.test(dataset) ||
    id.includes("__") ||
    /debug|software-engineering|programming|coding/.test(category);
  if (isCode) return "code";
  if (DATA_CATEGORY.test(category)) return "data_workflow";
  return /(api|server|web|terminal|tool|agent)[^/]*$/i.test(id) ? "tool_use" : "code";
}
