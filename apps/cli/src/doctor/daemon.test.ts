import { expect, test } from "vitest";
import { version } from "../../../../package.json";
import { differences } from "./daemon.ts";

test.each([
  [{ version, nowMs: 130_000 }, []],
  [{ version, nowMs: 200_000 }, [/clock is 40 ?s ahead/]],
  [{ version: "0.0.1", nowMs: 80_000 }, [/runs slotpool 0\.0\.1/, /clock is 20 ?s behind/]],
])("a slow reply is no skew, but these are: %j", (about, expected) => {
  expect(differences(about, 100_000, 160_000)).toEqual(
    expected.map((e) => expect.stringMatching(e)),
  );
});
