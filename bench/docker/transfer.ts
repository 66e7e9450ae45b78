import { randomBytes } from "node:crypto";
import { mkdir, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Readable, Writable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { interleave, timedMs } from "../lib/measure.ts";
import { watchMemory } from "../lib/memory.ts";
import { type Child, output, startChild } from "../lib/processes.ts";
import type { Context, Figure, Row, Series } from "../lib/row.ts";
import { ratio } from "../lib/statistics.ts";
import { BASE_IMAGE, type Box } from "../peers/contender.ts";
import { engineBoxes } from "../peers/engine-api.ts";
import { type OurBox, ourBoxes, startPool } from "./our-pool.ts";

const MEGABYTES = 1000;
const ROUNDS = 3;
const REMOTE = "/payload";
/** tar moves 10 KiB at a time by default, which suits a tape. */
const TAR_RECORDS = "--record-size=256K";
/** What counts as flat: ten times the data may take this much more memory. */
const MAX_GROWTH_MB = 50;

/** Copies a folder's contents into a box, and from there into another folder. */
interface Copier {
  box: Box;
  upload(folder: string): Promise<unknown>;
  download(folder: string): Promise<unknown>;
}

/** The SDK moves tar streams, so tar does what `docker cp` does for itself, and on the clock. */
function ourCopier(context: Context, box: OurBox): Copier {
  const tar = (...args: string[]): Child =>
    startChild(context, "tar", ["tar", TAR_RECORDS, ...args], { piped: true });
  return {
    box,
    upload: (folder) =>
      box.sandbox.upload(REMOTE, async () => tar("-cC", folder, ".").process.stdout as Readable),
    async download(folder) {
      const unpacker = tar("--read-full-records", "-xC", folder);
      await pipeline(await box.sandbox.download(REMOTE), unpacker.process.stdin as Writable);
      await unpacker.finished();
    },
  };
}

function dockerCopier(box: Box & { id: string }): Copier {
  return {
    box,
    upload: (folder) => output(["docker", "cp", `${folder}/.`, `${box.id}:${REMOTE}`]),
    download: (folder) => output(["docker", "cp", `${box.id}:${REMOTE}/.`, folder]),
  };
}

async function writePayload(context: Context, megabytes: number): Promise<string> {
  const folder = join(context.folder, `${megabytes}-mb`);
  await mkdir(folder);
  await writeFile(join(folder, "data"), Array(megabytes).fill(randomBytes(1e6)));
  // Writing it back must not fall in somebody's turn.
  await output(["sync", join(folder, "data")]);
  return folder;
}

async function roundTrip(
  context: Context,
  copier: Copier,
  payload: string,
): Promise<{ upload: number; download: number }> {
  const copy = join(context.folder, "copy");
  await mkdir(copy);
  const upload = (await timedMs(() => copier.upload(payload))) / 1000;
  const download = (await timedMs(() => copier.download(copy))) / 1000;
  await output(["cmp", join(payload, "data"), join(copy, "data")]);
  await rm(copy, { recursive: true });
  await copier.box.run(`rm -r ${REMOTE}`);
  return { upload, download };
}

export const transferRow: Row = {
  id: "transfer",
  title: "A 1 GB upload and download",
  needs: ["docker"],
  async run(context) {
    const megabytes = context.scaled(MEGABYTES, 10);
    const pool = await startPool(context, 1);
    const ours = ourCopier(context, await ourBoxes(context, pool, BASE_IMAGE)());
    const theirs = context.hasPeers && dockerCopier(await engineBoxes(context, BASE_IMAGE)());
    const measure = async (rounds: number, megabytes: number) => {
      const payload = await writePayload(context, megabytes);
      const [node, client] = [watchMemory(pool.node.pid, 20), watchMemory(process.pid, 20)];
      const trips = await interleave(rounds, {
        slotpool: () => roundTrip(context, ours, payload),
        "docker cp": theirs && (() => roundTrip(context, theirs, payload)),
      });
      return { trips, peakMb: { node: Math.max(...node()), client: Math.max(...client()) } };
    };
    const small = await measure(1, Math.round(megabytes / 10));
    const { trips, peakMb } = await measure(ROUNDS, megabytes);

    const ways = ["upload", "download"] as const;
    const seconds = (name: keyof typeof trips, way: (typeof ways)[number]): number[] =>
      trips[name].map((trip) => trip[way]);
    const growth = (part: keyof typeof peakMb, name: string): Figure => ({
      name: `more in ${name} than with a tenth of the data`,
      value: peakMb[part] - small.peakMb[part],
      unit: "MB",
      target: { atMost: MAX_GROWTH_MB },
    });
    return {
      series: ways.flatMap((way): Series[] => [
        { name: `slotpool, ${way}`, unit: "s", samples: seconds("slotpool", way) },
        { name: `\`docker cp\`, ${way}`, unit: "s", samples: seconds("docker cp", way) },
      ]),
      figures: [
        ...ways.map(
          (way): Figure => ({
            name: `the time of \`docker cp\`, to ${way}`,
            value: ratio(seconds("slotpool", way), seconds("docker cp", way)),
            unit: "times",
            target: { atMost: 1.5 },
          }),
        ),
        growth("node", "the node manager"),
        growth("client", "the client"),
      ],
    };
  },
};
