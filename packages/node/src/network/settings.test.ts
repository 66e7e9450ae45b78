import { writeFileSync } from "node:fs";
import { rootCertificates } from "node:tls";
import { NetworkPolicy } from "@slotpool/protocol";
import { expect, test } from "vitest";
import { tempDir } from "../../../../test/support/temp.ts";
import { readSettings } from "./settings.ts";

test("reads names, addresses and ranges, with and without ports", async () => {
  const allowAddresses = [
    "Mirror.internal.",
    "10.0.0.5:3142",
    "10.1.0.0/16:80",
    "[fd00::5]:443",
    "fd00::/8",
  ];
  expect((await readSettings({ allowAddresses })).opened).toEqual([
    { host: "mirror.internal" },
    { host: "10.0.0.5", port: 3142 },
    { host: "10.1.0.0/16", port: 80 },
    { host: "fd00::5", port: 443 },
    { host: "fd00::/8" },
  ]);
});

test.each([
  [{ allowAddresses: ["https://mirror.internal"] }, "is no address to allow"],
  [{ allowAddresses: ["10.0.0.5:70000"] }, "is no address to allow"],
  [{ allowAddresses: ["10.0.0.0/33"] }, "is no address to allow"],
  [{ allowAddresses: ["10.0.0.5 }; flush ruleset"] }, "is no address to allow"],
  [{ blockAddresses: ["10.0.0.5:80"] }, "and no port"],
  [{ proxy: "socks5://pool:s3cret@proxy.internal" }, /^(?!.*s3cret).*proxy is not valid/],
  [{ caBundle: "/no/such.pem" }, "Cannot use the CA bundle /no/such.pem"],
  [{ caBundle: import.meta.filename }, "holds no certificate"],
])("refuses %j", async (options, message) => {
  const reading = readSettings(options);
  await expect(reading).rejects.toThrow(message);
  await expect(reading).rejects.toMatchObject({ code: "invalid_config" });
});

test("a key in the CA bundle's file is left out", async () => {
  const caBundle = `${tempDir()}/both.pem`;
  const key = "-----BEGIN PRIVATE KEY-----\nc2VjcmV0\n-----END PRIVATE KEY-----";
  writeFileSync(caBundle, `${key}\n${rootCertificates[0]}\n`);
  const files = JSON.stringify((await readSettings({ caBundle })).trust?.files);
  expect(files).toContain("BEGIN CERTIFICATE");
  expect(files).not.toContain("PRIVATE KEY");
});

test.each(["https://a.test", "a.test:443", "*", "a.*.test", "0x7f.1", "10.0.0.1 }; flush ruleset"])(
  "a task cannot allow the host %j",
  (host) => {
    expect(NetworkPolicy.safeParse({ allowedHosts: [host] }).success).toBe(false);
  },
);
