import fc from "fast-check";
import { expect, test } from "vitest";
import { plainText, UnreadText } from "./plain-text.ts";

test.each([
  [
    "a count after a colour",
    "\x1b[32m\x1b[1m3 passed\x1b[0m in 1s\n3 passed",
    "3 passed in 1s\n3 passed",
  ],
  ["private modes and character sets", "\x1b[?2004h\x1b(B\x1b=$ ", "$ "],
  ["titles and links", "\x1b]0;title\x07\x1b]8;;http://a\x1b\\link\x1b]8;;\x1b\\", "link"],
  ["a title that never ends", "\x1b]0;title\nnext", "\nnext"],
  ["a terminal's line ends", "a\r\r\n\r\n\rb\r\n", "a\n\nb\n"],
  ["progress", "10%\r20%\rdone", "10%\n20%\ndone"],
  ["overstrike and bells", "N\bN_\bA\x07", "NA"],
  ["NUL", "a\0b\tc", "a␀b\tc"],
])("plainText handles %s", (_what, output, text) => {
  expect(plainText(output)).toBe(text);
});

test("text is the same wherever its bytes are split between readings", () => {
  const pieces = fc.constantFrom(
    "é",
    "日本",
    "😀",
    "3 ok",
    "\n",
    "\x1b[1;31m",
    "\x1b]0;t\x07",
    "\x1b(B",
  );
  const splits = fc.property(fc.array(pieces), fc.nat(), (parts, cut) => {
    const bytes = Buffer.from(parts.join(""));
    const at = cut % (bytes.length + 1);
    const unread = new UnreadText();
    unread.push(bytes.subarray(0, at));
    const first = unread.take(false);
    unread.push(bytes.subarray(at));
    expect(first + unread.take(true)).toBe(plainText(parts.join("")));
  });
  fc.assert(splits, { seed: 1, numRuns: 500 });
});

test("a megabyte of unfinished escapes does not stall it", () => {
  for (const unit of ["\x1b]", "\x1b[1", "\r", "\x1b "]) {
    expect(plainText(unit.repeat(500_000))).toBe("");
  }
});
