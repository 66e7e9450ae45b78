import { execFileSync } from "node:child_process";
import { expect, test } from "vitest";
import { shuffled } from "./random.ts";
import { dumps, type PyScalar, parsePython, tupleRepr } from "./values.ts";

/** Python's value of `expression` for each `it` of a JSON list. */
function python(expression: string, list: string) {
  const code = `import json, random, sys
def shuffled(seed, size):
    items = list(range(size))
    random.Random(seed).shuffle(items)
    return items
print(json.dumps([${expression} for it in json.loads(sys.stdin.buffer.read())]))`;
  return JSON.parse(execFileSync("python3", ["-c", code], { input: list, encoding: "utf8" }));
}

test("a seed shuffles as it does in Python", () => {
  const seeds = [0n, 1n, 42n, -7n, 2n ** 32n - 1n, 2n ** 32n, 2n ** 64n - 1n, 3n ** 90n];
  for (let i = 1n; i <= 40n; i++) seeds.push(BigInt.asUintN(64, i * 0x9e3779b97f4a7c15n));
  // The longest uses up the generator's state more than once.
  const cases = seeds.flatMap((seed) =>
    [0, 1, 2, 3, 8, 9, 80, 1500].map((n) => [seed, n] as const),
  );
  const expected = python("shuffled(*it)", `[${cases.map((each) => `[${each}]`)}]`);
  expect(cases.map(([seed, size]) => shuffled([...Array(size).keys()], seed))).toEqual(expected);
});

const SCALARS = String.raw`[1, 1.0, -0.0, 1e-5, 0.0001, 1e16, 1E22, 0.1, 12345678901234567890, true,
  null, "it's", "\"'", "a\\b\n\u007f", "é\u00a0\u200b😀", "12"]`;

test("JSON is written as Python writes it", () => {
  const text = `[${SCALARS}, {"b": 1, "😀": {}, "\uffee": [], "10": 2, "9": 3.50}]`;
  const expected = python(`json.dumps(it, sort_keys=True, separators=(",", ":"))`, text);
  expect((parsePython(text) as PyScalar[]).map(dumps)).toEqual(expected);
});

test("a stratum is named as Python prints its tuple", () => {
  const ours = (parsePython(SCALARS) as PyScalar[]).map(
    (it) => tupleRepr([it]) + tupleRepr([it, it]),
  );
  expect(ours).toEqual(python("repr((it,)) + repr((it, it))", SCALARS));
});
