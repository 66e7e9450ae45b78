import { expect, test } from "vitest";
import { findOwnCache, stepsOf } from "./own-cache.ts";

const record = (description: string, createdAtMs = 150, id = description) => ({
  ...{ id, description, createdAtMs, usedAtMs: createdAtMs },
  ...{ parents: [], bytes: 1, isHeld: false },
});
const stepsNamed = (...names: string[]) =>
  stepsOf(
    names.map((name) => ({ name, fromMs: 100, toMs: 200 })),
    50,
  );
const CONTEXT = [
  "[internal] load remote build context",
  "http url http://build-context-x",
] as const;

test.each([
  ["[2/2] RUN echo /root hi", "mount / from exec /bin/sh -c echo $HOME hi", 150, true],
  ["[2/2] RUN echo hi", "mount / from exec /bin/sh -c echo hi", 201, false],
  ["[2/2] RUN echo hi", "mount / from exec /bin/sh -c make theirs", 150, false],
  ["[2/2] RUN --mount=type=cache,target=/c ls", "cached mount /c from exec sh -c ls", 150, true],
  ["[2/2] RUN echo hi", "fileop target", 150, false],
  ["[2/2] COPY a /", "fileop target", 150, true],
  ["[2/2] COPY a /", "fileop target", 60, false],
  ["[2/2] COPY a /", "local source for context", 150, false],
  ["[1/2] FROM docker.io/library/a:1@sha256:1", "pulled from docker.io/library/a:1@x", 150, true],
  ["[1/2] FROM docker.io/library/a:1", "pulled from docker.io/library/b:1@x", 150, false],
  ["http://files.test/a", "http url http://files.test/a", 60, true],
  ["http://files.test/a", "http url http://files.test/b", 150, false],
  [...CONTEXT, 60, true],
  [...CONTEXT, 40, false],
  ["exporting to image", "fileop target", 150, false],
])("beside the step %j, the record %j from %i is ours: %s", (name, description, atMs, isOurs) => {
  const steps = stepsNamed(name);
  const { ownIds, spent } = findOwnCache([record(description, atMs)], steps);
  expect(ownIds.has(description)).toBe(isOurs);
  expect([...spent]).toEqual(isOurs ? [] : steps);
});

test("of more like records than we had steps at that moment, none is taken for ours", () => {
  const records = ["a", "b"].map((id) => record("fileop target", 150, id));
  const one = findOwnCache(records, stepsNamed("[2/2] COPY a /"));
  expect(one).toEqual({ ownIds: new Set(), spent: new Set() });
  const two = findOwnCache(records, stepsNamed("[2/2] COPY a /", "[2/2] COPY b /"));
  expect(two.ownIds).toEqual(new Set(["a", "b"]));
});
