import { expect, test } from "vitest";
import { Screen } from "./screen.ts";

async function show(screen: Screen, output: string): Promise<string | undefined> {
  await screen.draw(Buffer.from(output));
  return screen.take();
}

test("ordinary output needs no picture", async () => {
  expect(await show(new Screen(), "\x1b[31mone\x1b[0m\r\ntwo\r\n")).toBeUndefined();
});

test("the alternate screen is shown for as long as a program uses it", async () => {
  const screen = new Screen();
  const picture = "[screen; cursor at row 1, column 4]\ntop\n\n  low";
  expect(await show(screen, "\x1b[?1049h\x1b[3;3Hlow\x1b[Htop")).toBe(picture);
  expect(await show(screen, "")).toBe(picture);
  expect(await show(screen, "\x1b[?1049lbye")).toBeUndefined();
});

test("what scrolls away after a redraw is kept, but not what was shown before", async () => {
  const screen = new Screen();
  await show(screen, "old\r\n".repeat(100));
  const lines = Array.from({ length: 100 }, (_, number) => `line ${number}`);
  const picture = await show(screen, `\x1b[H\x1b[J${lines.join("\r\n")}`);
  expect(picture?.split("\n").slice(1)).toEqual(lines);
});

test("a prompt that redraws its line gives that line once", async () => {
  const screen = new Screen();
  await show(screen, "banner\r\n>>> ");
  const typing = "\x1b[4D>>> 1\x1b[5D>>> 1+\x1b[6D>>> 1+1\r\n2\r\n>>> ";
  expect(await show(screen, typing)).toBe(">>> 1+1\n2\n>>>");
});

test("a question about the cursor is answered, and a flood of them is not", async () => {
  const screen = new Screen();
  expect(await screen.draw(Buffer.from("ab\x1b[6n"))).toBe("\x1b[1;3R");
  expect((await screen.draw(Buffer.from("\x1b[6n".repeat(10_000)))).length).toBeLessThan(300);
});

test("no sequence with a huge count stalls the emulator", async () => {
  const screen = new Screen();
  const finals = Array.from({ length: 63 }, (_, offset) => String.fromCharCode(64 + offset));
  for (const final of finals) {
    for (const middle of ["", " ", "'"]) await show(screen, `x\x1b[2000000000${middle}${final}`);
  }
  expect(await show(screen, "\x1bc\x1b[Halive")).toContain("alive");
});

test("a character may be repeated, but not a cell swollen with combining marks", async () => {
  const screen = new Screen();
  expect(await show(screen, "\x1b[H-\x1b[4b")).toMatch(/\n-----$/);
  const swollen = `\x1b[He${"\u0301".repeat(30_000)}${"\x1b[120b".repeat(10_000)}`;
  expect((await show(screen, swollen))?.length).toBeLessThan(2000);
});
