import { mkdir, mkdtemp, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { messageOf } from "@slotpool/protocol";
import type { Context, Outcome, Row } from "./row.ts";
import { summarize } from "./statistics.ts";

export interface RunOptions {
  /** 1 is the full size. */
  size: number;
  hasPeers: boolean;
  profileFolder: string | undefined;
}

export type RowResult = { id: string; title: string; seconds: number } & (
  | Outcome
  | { error: string }
);

/**
 * Runs a row, then undoes all that it did. Never throws: a failure is the row's result,
 * and so is the reason for which `signal` aborts.
 */
export async function runRow(
  row: Row,
  options: RunOptions,
  signal: AbortSignal,
): Promise<RowResult> {
  const { id, title } = row;
  const startMs = performance.now();
  const elapsedSeconds = (): number => Math.round((performance.now() - startMs) / 1000);
  const undos: (() => unknown)[] = [];
  const folder = await mkdtemp(join(tmpdir(), `slotpool-bench-${id}-`));
  const profileFolder = options.profileFolder && join(options.profileFolder, id);
  if (profileFolder) await mkdir(profileFolder, { recursive: true });
  const context: Context = {
    folder,
    hasPeers: options.hasPeers,
    profileFolder,
    scaled: (full, least = 1) => Math.max(least, Math.round(full * options.size)),
    say: (message) => console.error(`${id}, ${elapsedSeconds()} s: ${message}`),
    defer: (undo) => void undos.push(undo),
  };

  context.say(title);
  const running = row.run(context).then((outcome) => checked(outcome, options));
  const outcome = await Promise.race([running, abortion(signal)]).catch((error: unknown) => ({
    error: messageOf(error),
  }));
  for (let undo = undos.pop(); undo; undo = undos.pop()) {
    try {
      await undo();
    } catch (error) {
      context.say(`Could not clean up: ${messageOf(error)}`);
    }
  }
  if ("error" in outcome && signal.reason !== "interrupted") {
    context.say(`Failed: ${outcome.error}\nIts logs are in ${folder}.`);
  } else {
    await rm(folder, { recursive: true, force: true }).catch((error: unknown) =>
      context.say(`Could not remove ${folder}: ${messageOf(error)}`),
    );
  }
  context.say("ended");
  return { id, title, seconds: elapsedSeconds(), ...outcome };
}

/** Leaves out what absent peers would have given, and throws on a series that cannot be shown. */
function checked(outcome: Outcome, { hasPeers }: RunOptions): Outcome {
  const series = outcome.series.filter(({ samples }) => hasPeers || samples.length > 0);
  const figures = outcome.figures.filter(({ value }) => hasPeers || !Number.isNaN(value));
  for (const { samples } of series) summarize(samples);
  return { ...outcome, series, figures };
}

function abortion(signal: AbortSignal): Promise<never> {
  return new Promise((_, reject) => {
    signal.addEventListener("abort", () => reject(signal.reason), { once: true });
  });
}
