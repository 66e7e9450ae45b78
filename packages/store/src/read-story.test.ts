import { symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tempDir, writeTree } from "../../../test/support/temp.ts";
import { readStory } from "./read-story.ts";

test("the verifier's log comes before any number of artifacts, and no link is followed", async () => {
  const artifacts = Array.from({ length: 50 }, (_, at) => [`artifacts/${at}`, "x"]);
  const log = `start${"x".repeat(100_000)}end`;
  const tree = { ...Object.fromEntries(artifacts), "verifier/test-stdout.txt": log };
  const folder = writeTree(tempDir(), { ...tree, "trajectory.json": "[]" });
  symlinkSync(join(writeTree(tempDir(), { secret: "secret" }), "secret"), join(folder, "link"));
  const { files } = await readStory(folder);
  expect(files.slice(0, 2)).toEqual([
    { name: "conversation", text: expect.stringContaining("unknown form") },
    { name: "verifier/test-stdout.txt", text: expect.stringMatching(/^start.*left out.*end$/s) },
  ]);
  expect(files.at(-1)?.name).toBe("13 more, not shown");
  expect(JSON.stringify(files)).not.toContain("secret");
});

test("a conversation is read from the last of SETA's logs", async () => {
  const call = { id: "c", function: { name: "shell_exec", arguments: '{"command": "ls"}' } };
  const messages = [
    { role: "user", content: "List." },
    { role: "assistant", content: null, tool_calls: [call] },
    { role: "tool", tool_call_id: "c", content: "a.txt" },
  ];
  const response = { choices: [{ message: { role: "assistant", content: "Done." } }] };
  const folder = writeTree(tempDir(), {
    "CAMEL_LOG_DIR/conv_1.json": "{}",
    "CAMEL_LOG_DIR/conv_2.json": JSON.stringify({ request: { messages }, response }),
  });
  expect((await readStory(folder)).steps).toMatchObject([
    { source: "user", message: "List." },
    { source: "agent", calls: [{ name: "shell_exec", input: "ls", output: "a.txt" }] },
    { source: "agent", message: "Done." },
  ]);
});
