import { createHash } from "node:crypto";
import { chmodSync, cpSync, readdirSync, readFileSync, statSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { Readable } from "node:stream";
import { buffer } from "node:stream/consumers";
import type { Task } from "@slotpool/protocol";
import { loadDataset } from "@slotpool/tasks";
import { extract } from "tar-stream";
import { expect } from "vitest";
import { tempDir, writeTree } from "./temp.ts";

type Tree = Record<string, string | Uint8Array>;

export const HARBOR_TASK = {
  "task.toml": 'version = "1.0"\n',
  "instruction.md": "Do it.\n",
  "environment/Dockerfile": "FROM scratch\n",
  "tests/test.sh": "#!/bin/bash\necho 0 > /logs/verifier/reward.txt\n",
};

export const TERMINAL_BENCH_TASK = {
  "task.yaml": "instruction: Do it.\n",
  Dockerfile: "FROM scratch\n",
  "run-tests.sh": "#!/bin/bash\npytest -rA\n",
};

export const SHORT_TASK = "description: Do it.\nrun_tests: cat /answer\nexpected_output: done\n";

/** Writes a folder named "task", leaving out files that are given as undefined. */
export function taskFolder(files: Partial<Tree>): string {
  const present = Object.entries(files).filter(([, content]) => content !== undefined);
  return writeTree(join(tempDir(), "task"), Object.fromEntries(present) as Tree);
}

/** Copies a file or folder as a Windows editor leaves it: BOMs, CRLF and no run bits. */
export function copyThroughWindows(from: string, to: string): string {
  cpSync(from, to, { recursive: true });
  const names = statSync(to).isFile() ? [""] : readdirSync(to, { recursive: true });
  for (const path of names.map((name) => join(to, String(name)))) {
    if (!statSync(path).isFile()) continue;
    chmodSync(path, 0o644);
    const bytes = readFileSync(path);
    if (!bytes.includes(0)) writeFileSync(path, `\ufeff${String(bytes).replaceAll("\n", "\r\n")}`);
  }
  return to;
}

export interface Member {
  type: string;
  mode: number;
  /** In Latin-1, so that no byte is lost. A link's target. */
  text: string;
}

/** Loads and packs the one task at `path`. Each archive comes back by its members' names. */
export async function packOne(path: string) {
  const archives = new Map<string, Buffer>();
  const source = (await loadDataset(path)).tasks[0];
  if (source === undefined) throw new Error(`No task at ${path}`);
  const task: Task = await source.pack({
    async put(chunks) {
      const bytes = await buffer(Readable.from(chunks));
      const digest = createHash("sha256").update(bytes).digest("hex");
      archives.set(digest, bytes);
      return digest;
    },
  });

  async function members(digest: string | undefined): Promise<Record<string, Member>> {
    const found: Record<string, Member> = {};
    if (digest === undefined) return found;
    const tar = extract();
    tar.end(archives.get(digest));
    for await (const entry of tar) {
      const { name, type, mode, linkname } = entry.header;
      const text = (await buffer(entry)).toString("latin1");
      found[name] = { type: String(type), mode: mode ?? 0, text: linkname || text };
    }
    return found;
  }

  return {
    source,
    task,
    context: await members(task.image.kind === "build" ? task.image.context : undefined),
    setup: await members(task.setup.files),
    tests: await members("files" in task.verifier ? task.verifier.files : undefined),
    solution: await members(task.solution?.files),
  };
}

/** Matches a SlotpoolError, in `toMatchObject`. */
export function refusal(code: string, message: string | RegExp) {
  return {
    code,
    message:
      typeof message === "string"
        ? expect.stringContaining(message)
        : expect.stringMatching(message),
  };
}
