// biome-ignore-all lint/suspicious/noTemplateCurlyInString: tasks write their variables this way
import fc from "fast-check";

const lines = (count, lineOf) => Array.from({ length: count }, (_, i) => lineOf(i)).join("\n");

/** YAML past each limit, and the words that name the limit. */
export const EXCESSIVE_YAML = [
  ["brackets", `a: ${"[".repeat(1_000_000)}`, "limit of 64 levels"],
  ["indentation", lines(100, (i) => `${" ".repeat(i)}a:`), "limit of 64 levels"],
  ["an alias of itself", "a: &a [*a]", "limit of 64 levels"],
  [
    "a chain of aliases",
    `a0: &a0 x\n${lines(99, (i) => `a${i + 1}: &a${i + 1} [*a${i}]`)}`,
    "64 levels",
  ],
  [
    "aliases of aliases",
    `a0: &a0 x\n${lines(30, (i) => `a${i + 1}: &a${i + 1} [*a${i}, *a${i}, *a${i}]`)}`,
    "limit of 100000 values",
  ],
  ["aliases of long text", `a: &a ${"x".repeat(100_000)}\nb: [${"*a,".repeat(900)}]`, "32 MiB"],
  ["many aliases", `a: &a x\nb: [${"*a,".repeat(1001)}]`, "limit of 1000 aliases"],
  ["many keys", lines(50_000, (i) => `a${i}: x`), "limit of 100000 YAML tokens"],
];

const SCRAPS = [
  ..."[]{}:=,.\"'\\#&*!|>-~$%@ \t\n\r\0\ufeff",
  ...["\n  ", "&a ", "*a", "<<: ", "!!binary ", "!!set ", "${", "${A}", "---\n", "../", "null"],
  ...["__proto__", "constructor", "1e999", "-1", "[]", "{}", "true", "2000-01-01"],
];

/** `text` with a few stretches replaced by scraps of syntax. */
export function damaged(text: string) {
  const edit = fc.tuple(
    fc.noBias(fc.nat(text.length)),
    fc.nat(6),
    fc.noBias(fc.constantFrom("", ...SCRAPS)),
  );
  return fc
    .array(edit, { minLength: 1, maxLength: 3 })
    .map((edits) =>
      edits.reduce(
        (rest, [at, cut, scrap]) => rest.slice(0, at) + scrap + rest.slice(at + cut),
        text,
      ),
    );
}
