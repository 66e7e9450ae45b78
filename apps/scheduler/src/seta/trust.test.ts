import { expect, test } from "vitest";
import { trusting } from "./trust.ts";

const isTrusted = trusting(["10.1.0.0/16", "192.0.2.7", "2001:db8::/32"]);

test.each([
  ["127.0.0.9", true],
  ["::1", true],
  ["::ffff:127.0.0.1", true],
  ["10.1.200.3", true],
  ["::ffff:10.1.200.3", true],
  ["192.0.2.7", true],
  ["2001:db8::5", true],
  ["10.2.0.1", false],
  ["::ffff:10.2.0.1", false],
  ["192.0.2.8", false],
  [undefined, false],
])("a caller at %s is trusted: %s", (address, expected) => {
  expect(isTrusted(address)).toBe(expected);
});

test.each(["lan", "10.0.0.0/33", "10.0.0.0/", ""])("%j is no network", (network) => {
  expect(() => trusting([network])).toThrow("is no network to trust");
});
