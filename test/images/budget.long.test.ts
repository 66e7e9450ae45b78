import { randomUUID } from "node:crypto";
import { expect, onTestFinished, test } from "vitest";
import { connectEngine } from "../../packages/node/src/engine/engine.ts";
import { Disk } from "../../packages/node/src/health/disk.ts";
import { openImages } from "../../packages/node/src/images/index.ts";
import { startOwnEngine, TINY_IMAGE } from "../node-manager/own-engine.ts";
import { blobs, buildOf } from "../support/node.ts";
import { namesOn } from "./hosts.ts";

const MIB = 2 ** 20;
const COUNT = Number(process.env.IMAGE_COUNT ?? 200);
const BUILDERS = 4;

test(`row 12: ${COUNT} images pass through a disk that cannot hold them all`, async () => {
  const own = await startOwnEngine();
  onTestFinished(() => own.stop());
  const { engine, host, dataFolder } = await connectEngine(own.host);
  const disk = new Disk(dataFolder, "the Docker engine");
  const freeBytes = (): number => disk.space()?.freeBytes ?? 0;
  const [freeAtFirst, budgetBytes] = [freeBytes(), 24 * MIB];
  const images = await openImages({
    ...{ engine, disk, blobs, nodeId: "n1", architecture: host.architecture },
    options: { budgetBytes, graceMs: 0 },
  });
  onTestFinished(() => images.close());

  const { signal } = new AbortController();
  let [begun, peakBytes] = [0, 0];
  const build = async (): Promise<void> => {
    while (begun++ < COUNT) {
      const file = { name: "file", content: randomUUID().padEnd(MIB / 4) };
      const spec = await buildOf("FROM scratch\nCOPY file /\n", [file]);
      await images.prepare(spec, { timeoutMs: 120_000, signal });
      peakBytes = Math.max(peakBytes, freeAtFirst - freeBytes());
      expect(disk.lowProblem()).toBeNull();
    }
  };
  await Promise.all(Array.from({ length: BUILDERS }, build));

  // The budget leaves out the engine's own records, which take a few mebibytes.
  await expect.poll(() => freeAtFirst - freeBytes()).toBeLessThan(budgetBytes + 12 * MIB);
  expect(peakBytes).toBeLessThan(3 * budgetBytes);
  expect(images.counts().outcomes.built).toBe(COUNT);
  expect(await namesOn(own)).toContain(TINY_IMAGE);
}, 1_800_000);
