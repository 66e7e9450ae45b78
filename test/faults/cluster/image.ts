// The sandboxes' image: a few of this machine's programs, so it takes no registry and no time.
import { copyFile, mkdir } from "node:fs/promises";
import { dirname, join } from "node:path";
import { run } from "../util.ts";

export const IMAGE = "slotpool-faults:1";
const PROGRAMS = ["sh", "bash", "cat", "mkdir", "rm", "setsid", "sleep"];

/** Returns the path of a tar for `docker import`. */
export async function packImage(): Promise<string> {
  const tree = "/run/image";
  const copy = async (from: string, to: string): Promise<void> => {
    await mkdir(dirname(join(tree, to)), { recursive: true });
    await copyFile(from, join(tree, to));
  };
  for (const program of PROGRAMS) {
    const path = await run("sh", "-c", `command -v ${program}`);
    await copy(path, `/bin/${program}`);
    for (const library of (await run("ldd", path)).match(/\/\S+/g) ?? []) {
      await copy(library, library);
    }
  }
  await mkdir(join(tree, "app"));
  await run("tar", "-C", tree, "-cf", `${tree}.tar`, ".");
  return `${tree}.tar`;
}
