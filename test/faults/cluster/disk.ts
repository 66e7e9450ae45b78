import { mkdir, rm, statfs } from "node:fs/promises";
import { join } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { run } from "../util.ts";

/** A file system in memory, which ends with the driver's mount namespace. */
export class Disk {
  private constructor(readonly path: string) {}

  static async mount(name: string, sizeMiB: number): Promise<Disk> {
    const path = join("/run/disks", name);
    await mkdir(path, { recursive: true });
    await run("mount", "-t", "tmpfs", "-o", `size=${sizeMiB}m`, name, path);
    return new Disk(path);
  }

  /** Leaves no room. Returns what frees it. */
  async fill(): Promise<() => Promise<void>> {
    const file = join(this.path, "ballast");
    let isFreed = false;
    // Again and again, since a file that was open meanwhile gives its room back.
    const topUp = async (): Promise<void> => {
      if ((await statfs(this.path)).bavail === 0) return;
      await run("sh", "-c", 'cat /dev/zero >>"$0" || true', file);
    };
    await topUp();
    const keptFull = (async () => {
      for (; !isFreed; await sleep(100)) await topUp();
    })();
    return async () => {
      isFreed = true;
      await keptFull;
      await rm(file);
    };
  }
}
