import { execFileSync } from "node:child_process";
import { createHash } from "node:crypto";
import { existsSync, readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tempDir, writeTree } from "../support/temp.ts";
import { DOCKERFILE, Pool, serve } from "./support.ts";

const TOKEN = "hf_secret_token";
const TASK = { "one/t/environment/Dockerfile": DOCKERFILE };

function repositoryOf(files: Record<string, string>): string {
  const folder = writeTree(tempDir(), files);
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
  const repo = `file://${repositoryOf(TASK)}`;
  const { node, root, setup } = await nodeWith({
    whole: { repo },
    part: { repo, subfolder: "one" },
    "no-folder": { repo, subfolder: "two" },
    "no-repo": { repo: `file://${tempDir()}` },
  });
  const together = await Promise.all([setup("whole"), setup("whole")]);
  expect(together.map(({ body }) => body.success)).toEqual([true, true]);
  expect(readdirSync(join(root, "whole"))).toEqual(["one"]);
  expect((await setup("part")).body.already_present).toBe(false);
  expect((await setup("part")).body.already_present).toBe(true);
  expect(existsSync(join(root, "part/t/environment/Dockerfile"))).toBe(true);

  for (const label of ["no-folder", "no-repo"]) {
    expect(await setup(label)).toEqual({
      status: 500,
      body: { detail: expect.stringContaining(`Cannot clone dataset "${label}"`) },
    });
  }
  expect(readdirSync(root).sort()).toEqual(["part", "whole"]);
  expect((await node.get("/health")).body.active_dataset).toBe("part");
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
