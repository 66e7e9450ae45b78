import fc from "fast-check";
import { expect, test } from "vitest";
import { frameReader } from "../engine/execs.ts";
import { MarkReader, newMark, parsePid, untilMarked } from "./marks.ts";
import { OutputKeeper } from "./output.ts";

fc.configureGlobal({ seed: 20_260_101, numRuns: 300 });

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

test("any jumble of marks is read the same however it is cut, and little of it is held back", () => {
  const mark = newMark();
  const piece = fc.oneof(
    bytes,
    fc
      .constantFrom(mark, `${mark} exit 0\n`, "\n", "\x1e", "9".repeat(70))
      .map((it) => Buffer.from(it)),
    fc.nat(mark.length).map((length) => Buffer.from(mark.slice(0, length))),
  );
  const read = (whole: Buffer, sizes: number[]) => {
    const heard = { text: "", notes: [] as unknown[] };
    const reader = new MarkReader(mark, {
      onBytes: (part) => (heard.text += part.toString("latin1")),
      onNote: (words) => heard.notes.push([heard.text.length, words]),
    });
    feed(whole, sizes, (chunk) => reader.push(chunk));
    return heard;
  };
  const property = fc.property(fc.array(piece), cuts, (pieces, sizes) => {
    const whole = Buffer.concat([...pieces, Buffer.from("x".repeat(200))]);
    const heard = read(whole, sizes);
    expect(heard).toEqual(read(whole, [whole.length]));
    expect(heard.text).toMatch(/x{200}$/);
  });
  fc.assert(property);
});

test("a shell's end on stdout does not cut off what is still on its way on stderr", () => {
  const [mark, heard] = [newMark(), [] as string[]];
  const push = untilMarked(
    mark,
    (_, bytes) => heard.push(String(bytes)),
    () => heard.push("end"),
  );
  push("stdout", Buffer.from(`${mark} gone\n`));
  push("stderr", Buffer.from(`exit 0${mark} gone\n`));
  expect(heard).toEqual(["exit 0", "end"]);
});

test("no word passes for a pid that would kill pid 1 or everything, or be more than a number", () => {
  const word = fc.oneof(
    fc.string(),
    fc.integer({ min: -3, max: 3 }).map(String),
    fc.double().map(String),
  );
  const property = fc.property(word, (text) => {
    const pid = parsePid(text);
    expect(pid === undefined || (Number.isInteger(pid) && pid > 1)).toBe(true);
  });
  fc.assert(property);
});
