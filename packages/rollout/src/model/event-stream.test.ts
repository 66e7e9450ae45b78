import { expect, test } from "vitest";
import { readCompletion } from "./completion.ts";
import { assembleStream } from "./event-stream.ts";

const event = (delta: object): string =>
  `data: ${JSON.stringify({ choices: [{ delta }] })}\r\n\r\n`;
const piece = (index?: number, id?: string, name?: string, text?: string): string =>
  event({ tool_calls: [{ index, id, function: { name, arguments: text } }] });
const DONE = "data: [DONE]\r\n\r\n";

test.each([
  ["interleaved", [piece(0, "a", "f", '{"x"'), piece(1, "b", "g", "{}"), piece(0, "", "", ":1}")]],
  ["under one index", [piece(0, "a", "f", '{"x":1}'), piece(0, "b", "g", "{}")]],
  ["with no index", [piece(undefined, "a", "f", '{"x":1}'), piece(undefined, "b", "g", "{}")]],
  ["named again", [piece(0, "a", "f", '{"x"'), piece(0, "a", "f", ":1}"), piece(1, "b", "g")]],
])("joins calls that come %s", (_how, events) => {
  const completion = readCompletion(assembleStream(events.join("") + DONE) ?? {});
  expect(completion?.calls).toMatchObject([
    { id: "a", name: "f", arguments: { x: 1 } },
    { id: "b", name: "g", arguments: {} },
  ]);
});

test("joins text and reasoning, past comments and Unicode line separators", () => {
  const deltas = [{ reasoning: "h" }, { reasoning: "m" }, { content: "a\u2028" }, { content: "b" }];
  const body = assembleStream(`: ping\n\n${deltas.map(event).join("")}${DONE}`);
  expect(readCompletion(body ?? {})).toMatchObject({ content: "a\u2028b", reasoning: "hm" });
});

test("a stream that stops early is no reply", () => {
  expect(assembleStream(event({ content: "half" }))).toBeUndefined();
});
