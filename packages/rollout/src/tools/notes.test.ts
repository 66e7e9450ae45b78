import { expect, test } from "vitest";
import { Notes } from "./notes.ts";

test.each(["../up", "a/b", "a\\b", "..", ".hidden", "", "a\0", "all_notes", "x".repeat(61)])(
  "the name %j is refused",
  (name) => {
    expect(() => new Notes(new Map()).append(name, "text")).toThrow("not a path");
  },
);

test("notes are bounded in number and in size, and a refusal loses nothing", () => {
  const stored = new Map<string, string>();
  const notes = new Notes(stored);
  for (let number = 0; number < 100; number++) notes.create(`n${number}`, "text", false);

  expect(() => notes.create("more", "", false)).toThrow("at most 100");
  expect(() => notes.append("n0", "x".repeat(1_000_000))).toThrow("in all");
  expect(stored.size).toBe(100);
  expect(notes.read("n0.md")).toBe("text");
});
