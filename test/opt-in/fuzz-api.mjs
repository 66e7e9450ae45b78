// The part of scripts/fuzz-api that runs in the namespace. It calls only the pool that it starts.
import { execFileSync, spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";
import { openSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { createInterface } from "node:readline";

const [scratch, output, image, examples, seed] = process.argv.slice(2);
const KEY = randomUUID();

/** SETA's routes read their bodies themselves, so the documents do not have their fields. */
const SETA_FIELDS = {
  "/allocate_group": "task_id n_slots",
  "/release_group": "task_id",
  "/setup_dataset": "dataset_name hf_token",
  "/setup": "dataset_name hf_token",
  "/build": "task_name",
  "/compose/up": "session_id task_name env_vars",
  "/compose/down": "session_id",
  "/exec": "session_id command cwd env timeout_sec request_id",
};
const TABLE = { type: "object", additionalProperties: { type: "string" } };
const SETA_TYPES = {
  // A group that fits, but not now, would be waited for.
  n_slots: { type: "integer", not: { minimum: 1, maximum: 64 } },
  timeout_sec: { type: "number" },
  env: TABLE,
  env_vars: TABLE,
};

for (const family of ["-4", "-6"]) {
  if (execFileSync("ip", [family, "route", "show", "default"]).length > 0) {
    throw new Error(
      "This network has a route out. Run scripts/fuzz-api, which makes one with none.",
    );
  }
}

const logPath = join(output, "pool.log");
const up = ["up", "--json", "--port", "0", "--slots", "4", "--lease-ttl-ms", "3600000"];
const pool = spawn(process.execPath, ["dist/cli.js", ...up, "--data-dir", join(scratch, "pool")], {
  env: {
    ...process.env,
    SLOTPOOL_API_KEY: KEY,
    DATASET_ROOT: join(scratch, "datasets"),
    HARBOR_ROOT: join(scratch, "harbor"),
  },
  stdio: ["ignore", "pipe", openSync(logPath, "w")],
});
const exited = once(pool, "exit");

async function call(url, method = "GET", json = undefined) {
  const headers = { "x-api-key": KEY, "content-type": "application/json" };
  const reply = await fetch(url, { method, headers, body: JSON.stringify(json) });
  if (!reply.ok) throw new Error(`${method} ${url}: ${await reply.text()}`);
  return reply.json();
}

async function documentOf(url) {
  const document = await call(`${url}/v1/openapi.json`);
  for (const [path, fields] of Object.entries(SETA_FIELDS)) {
    const content = document.paths[path]?.post.requestBody.content["application/json"];
    if (!content) continue;
    const required = fields.split(" ");
    const entries = required.map((name) => [name, SETA_TYPES[name] ?? { type: "string" }]);
    content.schema = { type: "object", required, properties: Object.fromEntries(entries) };
  }
  return document;
}

/** Says whether it passed. A 502, 503 or 504 has a typed cause, such as a pull that failed. */
async function fuzz(name, url, { parameters = {}, filter = [] } = {}) {
  const [documentPath, configPath] = ["json", "toml"].map((end) => join(scratch, `${name}.${end}`));
  writeFileSync(documentPath, JSON.stringify(await documentOf(url)));
  const fixed = Object.entries({ waitMs: 1, ...parameters });
  writeFileSync(
    configPath,
    [
      "[checks.not_a_server_error]",
      'expected-statuses = ["2xx", "4xx", "502", "503", "504"]',
      "[parameters]",
      ...fixed.map(([parameter, value]) => `${parameter} = ${JSON.stringify(value)}`),
    ].join("\n"),
  );
  const options = {
    "--url": url,
    "--header": `X-API-Key: ${KEY}`,
    "--checks": "not_a_server_error",
    "--phases": "coverage,fuzzing",
    "--max-examples": examples,
    "--seed": seed,
    "--request-timeout": "60",
    "--max-redirects": "0",
    "--suppress-health-check": "all",
    "--generation-database": "none",
    "--warnings": "off",
  };
  const args = ["--config-file", configPath, "run", documentPath, "--continue-on-failure"];
  console.log(`== ${name}`);
  // Not spawnSync, during which this process would not see its idle connections close.
  const fuzzer = spawn("st", [...args, ...Object.entries(options).flat(), ...filter], {
    cwd: scratch,
    stdio: "inherit",
  });
  const [status] = await once(fuzzer, "exit");
  return status === 0;
}

try {
  const [line] = await Promise.race([
    once(createInterface({ input: pool.stdout }), "line"),
    exited.then(() => Promise.reject(new Error(`The pool did not start. See ${logPath}.`))),
  ]);
  const { url } = JSON.parse(line);
  const [grant] = (await call(`${url}/v1/leases/fuzz?waitMs=30000`, "PUT", {})).grants;
  const { nodeUrl } = grant;
  const sandbox = await call(`${nodeUrl}/v1/starts/fuzz`, "PUT", { grant, spec: { image } });

  const passes = [
    // All but the routes that end the sandbox, or wait for that.
    await fuzz("a live sandbox", nodeUrl, {
      parameters: { sandboxId: sandbox.id },
      filter: ["--include-path-regex", "\\{sandboxId\\}/(?!end)"],
    }),
    await fuzz("the node manager", nodeUrl),
    // Last, since it registers nodes that do not exist.
    await fuzz("the scheduler", url),
  ];
  // A failure in a streamed reply has the status 200.
  const errors = readFileSync(logPath, "utf8")
    .split("\n")
    .filter((entry) => /^\{"level":[56]0/.test(entry));
  const isUp = await call(`${url}/health`).then(Boolean, () => false);
  console.log(
    `${errors.length} internal errors are in ${logPath}. The pool is ${isUp ? "up" : "down"}.`,
  );
  process.exitCode = passes.every(Boolean) && errors.length === 0 && isUp ? 0 : 1;
} finally {
  pool.kill("SIGINT");
  await exited;
}
