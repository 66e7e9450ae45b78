// esbuild lowers `using` to variables that a loop does not reset, so once one iteration has thrown,
// all later ones throw too. Vitest compiles it correctly, so only the built command would show it.
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import ts from "typescript";
import { expect, test } from "vitest";
import { root } from "./workspace.mjs";

function linesWithUsingInLoop(text: string): number[] {
  const source = ts.createSourceFile("source.ts", text, ts.ScriptTarget.Latest, true);
  const lines: number[] = [];
  const visit = (node: ts.Node, inLoop: boolean): void => {
    if (inLoop && ts.isVariableDeclarationList(node) && node.flags & ts.NodeFlags.Using) {
      lines.push(source.getLineAndCharacterOfPosition(node.getStart()).line + 1);
    }
    const childInLoop =
      !ts.isFunctionLike(node) && (inLoop || ts.isIterationStatement(node, false));
    ts.forEachChild(node, (child) => visit(child, childInLoop));
  };
  visit(source, false);
  return lines;
}

test.each([
  ["for (;;) { try { using a = b(); } catch {} }", [1]],
  ["while (c) {\n await using a = b(); }", [2]],
  ["for (;;) { const d = () => { using a = b(); }; }", []],
  ["using a = b(); for (;;) {}", []],
])("in %j it finds the lines %j", (text, lines) => {
  expect(linesWithUsingInLoop(text)).toEqual(lines);
});

test("no source has `using` in a loop's body, which must become a function", () => {
  const found = ["apps", "packages"]
    .flatMap((top) => readdirSync(join(root, top)).map((name) => join(root, top, name, "src")))
    .filter((src) => existsSync(src))
    .flatMap((src) => readdirSync(src, { recursive: true }).map((name) => join(src, `${name}`)))
    .filter((path) => /(?<!\.test)\.ts$/.test(path))
    .flatMap((path) => {
      const text = readFileSync(path, "utf8");
      return text.includes("using ") ? linesWithUsingInLoop(text).map((n) => `${path}:${n}`) : [];
    });
  expect(found).toEqual([]);
});
