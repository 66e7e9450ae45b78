import { mkdirSync, readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tempDir } from "../../../test/support/temp.ts";
import { saveLogs } from "./grading/fetch-logs.ts";
import { Redactor } from "./secrets.ts";

const SECRET = "s3cret-8";
const MAX_PATH = process.platform === "darwin" ? 1023 : 4095;
const redact = (folder) => new Redactor({ variables: { SECRET } }).folder(folder);
const listing = (folder) => readdirSync(folder, { recursive: true });

test("a file that is named after a secret, and cannot be renamed, is deleted", async () => {
  const folder = tempDir();
  let deep = folder;
  const room = () => MAX_PATH - `${deep}/${SECRET}`.length;
  while (room() > 1) deep = join(deep, "d".repeat(Math.min(200, room() - 1)));
  mkdirSync(deep, { recursive: true });
  writeFileSync(join(deep, SECRET), "");
  await redact(folder);
  expect(readdirSync(deep)).toEqual([]);
});

test("logs with long paths are not saved, and redaction leaves the others readable", async () => {
  const folder = tempDir();
  const names = [`${"long/".repeat(205)}file`, `${`${SECRET}/`.repeat(110)}kept`];
  await saveLogs(new Map(names.map((name) => [name, Buffer.from("")])), join(folder, "verifier"));
  await redact(folder);
  expect(listing(folder).filter((name) => /long|s3cret/.test(name))).toHaveLength(0);
  expect(listing(folder).filter((name) => name.endsWith("/kept"))).toHaveLength(1);
});
