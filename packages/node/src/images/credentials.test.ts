import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test, vi } from "vitest";
import { tempDir } from "../../../../test/support/temp.ts";
import { Credentials } from "./credentials.ts";
import { repositoryOf } from "./names.ts";

function open(text: string) {
  const [folder, logger] = [tempDir(), { info: vi.fn(), warn: vi.fn() }];
  writeFileSync(join(folder, "config.json"), text);
  return { credentials: new Credentials(folder, logger), warn: logger.warn };
}

const auths = {
  "https://index.docker.io/v1/": { auth: btoa("hub:pass:word") },
  "registry.test:5000": { username: "lan", password: "lan-secret" },
  "tokens.test": { identitytoken: "a-token" },
};

test.each([
  ["python:3", { username: "hub", password: "pass:word" }],
  ["registry-1.docker.io/team/app", { username: "hub" }],
  ["registry.test:5000/team/app@sha256:00", { username: "lan", password: "lan-secret" }],
  ["tokens.test/app:1", { identitytoken: "a-token" }],
  ["registry.test/app", undefined],
  ["docker.io.other.test/app", undefined],
])("%s gets the login %j", async (reference, login) => {
  const { credentials } = open(JSON.stringify({ auths }));
  const found = await credentials.authFor(repositoryOf(reference).host);
  expect(found).toEqual(login && expect.objectContaining(login));
});

test("a broken file or a missing helper is logged, with none of the file's text", async () => {
  const broken = open('{"auths": lan-secret');
  expect(await broken.credentials.authFor("registry.test:5000")).toBeUndefined();
  expect(broken.warn).toHaveBeenCalledOnce();
  expect(JSON.stringify(broken.warn.mock.calls)).not.toContain("lan-secret");

  const { credentials, warn } = open(JSON.stringify({ auths, credsStore: "slotpool-missing" }));
  expect(await credentials.authFor("registry.test:5000")).toMatchObject({ username: "lan" });
  expect(warn).toHaveBeenCalledOnce();
  expect(credentials.redact("sent lan-secret")).toBe("sent ***");
});
