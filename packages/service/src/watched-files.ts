import { readFile } from "node:fs/promises";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import { repeat } from "./repeat.ts";

export const FILE_CHECK_MS = 1000;

export interface Watch {
  signal: AbortSignal;
  logger: {
    info(fields: object, message: string): void;
    warn(fields: object, message: string): void;
  };
}

export function readTexts(paths: string[]): Promise<string[]> {
  return Promise.all(
    paths.map((path) =>
      readFile(path, "utf8").catch((error: unknown) => {
        throw new SlotpoolError("invalid_config", `Cannot read ${path} (${messageOf(error)}).`);
      }),
    ),
  );
}

/**
 * Hands the files' texts to `take` whenever they differ from `first`, or from the last that it took.
 * If it throws, as for a file that is half written, it is tried again. Reading, unlike watching,
 * also sees a link that is swapped, which is how Kubernetes and certbot renew files.
 */
export function followFiles(
  paths: string[],
  first: string[],
  take: (texts: string[]) => void,
  { signal, logger }: Watch,
): void {
  let current = first;
  let complaint = "";
  const check = async (): Promise<void> => {
    try {
      const texts = await readTexts(paths);
      if (texts.every((text, index) => text === current[index])) return;
      take(texts);
      [current, complaint] = [texts, ""];
      logger.info({ paths }, "took changed files");
    } catch (error) {
      if (complaint === messageOf(error)) return;
      complaint = messageOf(error);
      logger.warn({ paths, reason: complaint }, "cannot take changed files; the old ones stay");
    }
  };
  repeat(check, FILE_CHECK_MS, signal);
}
