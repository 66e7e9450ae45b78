import fc from "fast-check";
import { expect, test } from "vitest";
import { frameReader } from "../engine/execs.ts";
import { MarkReader, newMark } from "./marks.ts";
import { OutputKeeper } from "./output.ts";

const bytes = fc.uint8Array({ maxLength: 60 }).map((array) => Buffer.from(array));
const cuts = fc.array(fc.integer({ min: 1, max: 40 }), { minLength: 1 });

function feed(whole: Buffer, sizes: number[], push: (chunk: Buffer) => void): void {
  for (let at = 0, turn = 0; at < whole.length; turn++) {
    const size = sizes[turn % sizes.length] ?? 1;
    push(whole.subarray(at, at + size));
    at += size;
  }
}

test("output keeps the first and last half, however it is cut", () => {
  const property = fc.property(
    fc.array(bytes),
    cuts,
    fc.integer({ min: 2, max: 99 }),
    (parts, sizes, max) => {
      const whole = Buffer.concat(parts);
      const keeper = new OutputKeeper(max, () => {});
      feed(whole, sizes, (chunk) => keeper.push(chunk));
      const head = whole.subarray(0, Math.ceil(max / 2));
      const droppedBytes = Math.max(0, whole.length - max);
      const tail = whole.subarray(head.length + droppedBytes);
      expect(keeper.finish()).toEqual({ head, droppedBytes, tail });
    },
  );
  fc.assert(property);
});

test("marks are found and look-alikes passed on, however the stream is cut", () => {
  const mark = newMark();
  const property = fc.property(
    bytes,
    bytes,
    fc.nat(mark.length - 1),
    cuts,
    (a, b, length, sizes) => {
      const before = Buffer.concat([a, Buffer.from(mark.slice(0, length))]);
      const heard: Buffer[] = [];
      const notes: unknown[] = [];
      const reader = new MarkReader(mark, {
        onBytes: (part) => heard.push(part),
        onNote: (words) => notes.push([Buffer.concat(heard), words]),
      });
      feed(Buffer.concat([before, Buffer.from(`${mark} exit 3\n`), b]), sizes, (chunk) =>
        reader.push(chunk),
      );
      reader.flush();
      expect(notes).toEqual([[before, ["exit", "3"]]]);
      expect(Buffer.concat(heard)).toEqual(Buffer.concat([before, b]));
    },
  );
  fc.assert(property);
});

test("the engine's frames are split into two streams, however they are cut", () => {
  const property = fc.property(
    fc.array(fc.tuple(fc.constantFrom(1, 2), bytes)),
    cuts,
    (frames, sizes) => {
      const heard = { stdout: [] as number[], stderr: [] as number[] };
      const wire = frames.flatMap(([kind, body]) => [kind, 0, 0, 0, 0, 0, 0, body.length, ...body]);
      feed(
        Buffer.from(wire),
        sizes,
        frameReader((stream, part) => heard[stream].push(...part)),
      );
      const sent = (wanted: number): number[] =>
        frames.flatMap(([kind, body]) => (kind === wanted ? [...body] : []));
      expect(heard).toEqual({ stdout: sent(1), stderr: sent(2) });
    },
  );
  fc.assert(property);
});
