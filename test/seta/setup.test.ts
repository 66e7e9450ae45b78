import { execFileSync } from "node:child_process";
import { createHash, randomBytes } from "node:crypto";
import { existsSync, readdirSync, readFileSync, symlinkSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { cloneRepository } from "../../apps/node-manager/src/seta/git.ts";
import { tempDir, writeTree } from "../support/temp.ts";
import { DOCKERFILE, Pool, serve } from "./support.ts";

const TOKEN = "hf_secret_token";
const TASK = { "one/t/environment/Dockerfile": DOCKERFILE };

function repositoryOf(files: Record<string, string>, links = {}): string {
  const folder = writeTree(tempDir(), files);
  for (const [name, target] of Object.entries(links)) symlinkSync(target, join(folder, name));
  const settings = ["user.name=test", "user.email=test@localhost", "commit.gpgsign=false"];
  for (const args of [["init"], ["add", "."], ["commit", "-m", "Add tasks"]]) {
    const options = settings.flatMap((setting) => ["-c", setting]);
    execFileSync("git", [...options, ...args], { cwd: folder, stdio: "ignore" });
  }
  return folder;
}

async function nodeWith(datasets: object, hfToken?: string) {
  const pool = await Pool.forTest();
  const folder = writeTree(tempDir(), { "datasets.yaml": JSON.stringify({ datasets }) });
  const root = join(folder, "root");
  const seta = { datasetRoot: root, datasetsFile: join(folder, "datasets.yaml"), hfToken };
  const node = await pool.addNode((await pool.addScheduler()).url, { seta });
  const setup = (dataset_name: string, hf_token?: string) =>
    node.post("/setup", { dataset_name, hf_token });
  return { node, root, setup };
}

test("with no active dataset, builds and sessions are 400; any non-empty folder will do", async () => {
  const { node, root, setup } = await nodeWith({});
  expect((await node.get("/health")).body).toMatchObject({ active_dataset: null, datasets: [] });
  const refusal = { status: 400, body: { detail: expect.stringContaining("No active dataset") } };
  expect(await node.post("/build", { task_name: "t" })).toEqual(refusal);
  expect(await node.post("/compose/up", { session_id: "s", task_name: "t" })).toEqual(refusal);
  expect(await setup("mine")).toEqual({
    status: 400,
    body: { detail: expect.stringMatching(/seta-env-v2.*seta-env-seed2synth-synth-nl2bash/) },
  });
  writeTree(root, { "mine/file": "" });
  expect(await setup("mine")).toEqual({
    status: 200,
    body: { dataset_name: "mine", already_present: true, success: true },
  });
});

test("a label is cloned once, whole or by its subfolder, and a failure leaves nothing", async () => {
  const repo = `file://${repositoryOf(TASK, { "one/alias": "t" })}`;
  const outside = writeTree(tempDir(), TASK);
  const linked = `file://${repositoryOf(TASK, { out: outside, "one/back": "../one/t" })}`;
  const { node, root, setup } = await nodeWith({
    whole: { repo },
    part: { repo, subfolder: "one" },
    "task-outside": { repo: linked },
    "task-by-way-of-outside": { repo: linked, subfolder: "one" },
    "folder-outside": { repo: linked, subfolder: "out" },
    "no-folder": { repo, subfolder: "two" },
    "no-repo": { repo: `file://${tempDir()}` },
  });
  const together = await Promise.all([setup("whole"), setup("whole")]);
  expect(together.map(({ body }) => body.success)).toEqual([true, true]);
  expect(readdirSync(join(root, "whole"))).toEqual(["one"]);
  expect((await setup("part")).body.already_present).toBe(false);
  expect((await setup("part")).body.already_present).toBe(true);
  expect(existsSync(join(root, "part/t/environment/Dockerfile"))).toBe(true);

  for (const label of [
    "no-folder",
    "no-repo",
    "task-outside",
    "task-by-way-of-outside",
    "folder-outside",
  ]) {
    expect(await setup(label)).toEqual({
      status: 500,
      body: { detail: expect.stringContaining(`Cannot clone dataset "${label}"`) },
    });
  }
  expect(readdirSync(root).sort()).toEqual(["part", "whole"]);
  expect((await node.get("/health")).body.active_dataset).toBe("part");
});

test.each([
  ["files", { a: "", b: "", "c/d": "" }, "over 3 files and folders"],
  [
    "bytes unpacked",
    { a: "x".repeat(150_000), b: "x".repeat(150_000) },
    "200000 bytes when unpacked",
  ],
])(
  "a repository with too many %s is refused before it is unpacked",
  async (_name, files, limit) => {
    const folder = join(tempDir(), "clone");
    const clone = {
      repo: `file://${repositoryOf(files)}`,
      folder,
      signal: new AbortController().signal,
    };
    await expect(cloneRepository(clone, { bytes: 200_000, entries: 3 })).rejects.toThrow(limit);
    expect(readdirSync(folder)).toEqual([".git"]);
  },
);

test("what a clone downloads is bounded too, though no file of it is checked out", async () => {
  const repo = repositoryOf(TASK);
  const identity = ["-c", "user.name=test", "-c", "user.email=test@localhost"];
  const input = randomBytes(300_000).toString("base64");
  execFileSync("git", [...identity, "commit", "--amend", "--no-gpg-sign", "-F-"], {
    cwd: repo,
    input,
  });
  const clone = { repo: `file://${repo}`, folder: tempDir(), signal: new AbortController().signal };
  await expect(cloneRepository(clone, { bytes: 200_000, entries: 10 })).rejects.toThrow(
    /over 200000 bytes$/,
  );
});

test("LFS files are pulled, or else the dataset is refused: no pointer is left in one", async () => {
  const content = "the real content";
  const oid = createHash("sha256").update(content).digest("hex");
  const origin = repositoryOf({
    ".gitattributes": "*.bin filter=lfs\n",
    "data.bin": `version https://git-lfs.github.com/spec/v1\noid sha256:${oid}\nsize ${content.length}\n`,
  });
  const { root, setup } = await nodeWith({ large: { repo: `file://${origin}` } });
  expect((await setup("large")).status).toBe(500);
  expect(readdirSync(root)).toEqual([]);

  writeTree(join(origin, ".git/lfs/objects", oid.slice(0, 2), oid.slice(2, 4)), { [oid]: content });
  const { status, body } = await setup("large");
  const outcome = status === 200 ? readFileSync(join(root, "large/data.bin"), "utf8") : body.detail;
  // Which of the two depends on whether this host has git-lfs.
  expect(outcome).toMatch(/^the real content$|install git-lfs/);
});

test("the token goes to the repository's server when it asks, and into no reply", async () => {
  const passwords: string[] = [];
  const url = await serve(({ headers }, response) => {
    const basic = headers.authorization?.replace("Basic ", "");
    if (!basic) return void response.writeHead(401, { "www-authenticate": "Basic realm=x" }).end();
    const password = Buffer.from(basic, "base64").toString().replace(/^\w+:/, "");
    passwords.push(password);
    response.writeHead(403, { "content-type": "text/plain" }).end(`Refused: ${password}`);
  });
  const { node, setup } = await nodeWith({ private: { repo: `${url}/private` } }, "hf_of_the_node");
  const refused = await setup("private", TOKEN);
  expect(refused).toEqual({
    status: 500,
    body: { detail: expect.stringContaining("Refused: ***") },
  });
  await setup("private");
  expect(passwords).toEqual([TOKEN, "hf_of_the_node"]);
  const invalid = await node.post("/setup", { hf_token: TOKEN });
  expect(invalid.status).toBe(422);
  expect(JSON.stringify([refused, invalid])).not.toContain(TOKEN);
});
