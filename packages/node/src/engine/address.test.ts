import { createHash } from "node:crypto";
import { join } from "node:path";
import { expect, test } from "vitest";
import { tempDir, writeTree } from "../../../../test/support/temp.ts";
import { connectionTo, findEngine } from "./address.ts";
import { chooseApiVersion } from "./engine.ts";

const id = createHash("sha256").update("remote").digest("hex");
const DOCKER_CONFIG = writeTree(tempDir(), {
  "config.json": '{"currentContext":"remote"}',
  [`contexts/meta/${id}/meta.json`]: '{"Endpoints":{"docker":{"Host":"tcp://box"}}}',
  [`contexts/tls/${id}/docker/ca.pem`]: "authority",
});

test.each([
  ["unix:///given", { DOCKER_HOST: "unix:///env" }, { socketPath: "/given" }],
  [undefined, { DOCKER_HOST: "box:1234" }, { protocol: "http", host: "box", port: 1234 }],
  [
    undefined,
    { DOCKER_HOST: "tcp://box", DOCKER_TLS_VERIFY: "1" },
    { protocol: "https", port: 2376 },
  ],
  [undefined, { DOCKER_HOST: "ssh://me@box" }, { protocol: "ssh", username: "me", port: 22 }],
  [undefined, {}, { protocol: "https", host: "box", ca: Buffer.from("authority") }],
  [undefined, { DOCKER_CONTEXT: "default" }, { socketPath: "/var/run/docker.sock" }],
  [undefined, { DOCKER_CONFIG: tempDir() }, { socketPath: "/var/run/docker.sock" }],
])("given %s and %j, picks the engine as the docker command does", (given, env, connection) => {
  expect(connectionTo(findEngine(given, { DOCKER_CONFIG, ...env }))).toMatchObject(connection);
});

test("names a context or an address that is wrong", () => {
  expect(() => findEngine(undefined, { DOCKER_CONFIG, DOCKER_CONTEXT: "gone" })).toThrow(
    join(DOCKER_CONFIG, "contexts"),
  );
  expect(() => connectionTo({ host: "ftp://box" })).toThrow(/ftp:\/\/box.*DOCKER_HOST/);
});

test.each([
  ["1.41", "1.12", "v1.41"],
  ["1.52", "1.44", "v1.44"],
  ["1.60", "1.48", "v1.48"],
])("an engine of API %s down to %s is spoken to in %s", (ApiVersion, MinAPIVersion, chosen) => {
  expect(chooseApiVersion({ Version: "", ApiVersion, MinAPIVersion })).toBe(chosen);
});

test("an engine before 20.10 is refused", () => {
  expect(() => chooseApiVersion({ Version: "19.03", ApiVersion: "1.40" })).toThrow("19.03");
});
