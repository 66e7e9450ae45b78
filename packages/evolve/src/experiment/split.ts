import { z } from "zod";
import { SPLITS } from "./config.ts";
import { check, invalid, listed, Name, numeric, readJson } from "./input.ts";
import type { TaskIndex } from "./task-index.ts";

const Ids = z.array(Name, "it must be a list of task ids");

const SplitManifest = z.object({
  split_id: Name.default("unknown"),
  split_version: z.coerce.string().default("unknown"),
  seed: numeric(z.number()).default(0),
  splits: z.strictObject({ train: Ids, val: Ids, test: Ids }),
});
export type SplitManifest = z.infer<typeof SplitManifest>;

export function loadSplit(path: string, index: TaskIndex): SplitManifest {
  const where = `The split manifest ${path}`;
  const manifest = check(SplitManifest, readJson(path, "the split manifest").value, path);
  const homes = new Map<string, string>();
  for (const name of SPLITS) {
    const ids = manifest.splits[name];
    checkKnown(ids, index, `${where}, under ${name},`);
    const clashes = ids.flatMap((id) => {
      const home = homes.get(id);
      homes.set(id, name);
      if (home === undefined) return [];
      return home === name ? `${id} is in ${name} twice` : `${id} is in both ${home} and ${name}`;
    });
    if (clashes.length > 0) {
      throw invalid(`${where} has splits that overlap: ${listed(clashes)}. List each task once.`);
    }
  }
  return manifest;
}

export function checkKnown(ids: readonly string[], index: TaskIndex, where: string): void {
  const unknown = ids.filter((id) => !index.has(id));
  if (unknown.length === 0) return;
  throw invalid(
    `${where} has unknown task ids: ${listed(unknown)}. Correct them, or add them to ${index.path}.`,
  );
}
