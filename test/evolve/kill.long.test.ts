import { readdirSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { slotpool } from "../support/cli.ts";
import { tempDir } from "../support/temp.ts";
import { preloading, twoBatches } from "./killing.ts";
import { contentOf, trainHere } from "./support.ts";

test("a run that is cut off in any one of its writes ends as one that was not", async () => {
  const file = twoBatches();
  const env = { ...preloading("copy-at-writes.cjs"), RUN_DIR: tempDir(), COPIES_DIR: tempDir() };
  expect(
    await slotpool(["evolve", "train", file, "--run-dir", env.RUN_DIR], { env }),
  ).toMatchObject({ code: 0 });
  const whole = contentOf(env.RUN_DIR);
  const writes = readdirSync(env.COPIES_DIR);
  expect(writes.length).toBeGreaterThan(Object.keys(whole).length);
  for (const write of writes) {
    const { runDir } = await trainHere(file, { runDir: join(env.COPIES_DIR, write), resume: true });
    expect(contentOf(runDir), `write ${write}`).toEqual(whole);
  }
}, 900_000);
