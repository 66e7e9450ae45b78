import { type RotatingKey, SlotpoolError } from "@slotpool/protocol";
import { followFiles, readTexts, type Watch } from "../watched-files.ts";

const MAX_KEYS = 8;

/** The keys in a file, one to a line, as they are now. */
export async function openKeyFile(path: string, watch: Watch): Promise<RotatingKey> {
  const texts = await readTexts([path]);
  const key = { all: parse(path, texts) };
  followFiles(
    [path],
    texts,
    (changed) => void Object.assign(key, { all: parse(path, changed) }),
    watch,
  );
  return key;
}

function parse(path: string, [text = ""]: string[]): RotatingKey["all"] {
  const lines = text.split("\n").map((line) => line.trim());
  const [first, ...others] = lines.filter((line) => line !== "" && !line.startsWith("#"));
  if (first !== undefined && others.length < MAX_KEYS) return [first, ...others];
  throw new SlotpoolError(
    "invalid_config",
    `${path} must hold 1 to ${MAX_KEYS} keys, one to a line.`,
  );
}
