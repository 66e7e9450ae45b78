import { expect, test } from "vitest";
import { clausesOf, judgeOf } from "./clauses.ts";
import { networkOf } from "./ranges.ts";

const judge = judgeOf(
  clausesOf({
    opened: [
      { host: "10.0.0.5", port: 3142 },
      { host: "203.0.113.1", port: 8080 },
      { host: "10.7.0.0/16" },
      { host: "169.254.0.0/16" },
    ],
    guarded: ["203.0.113.1", "10.7.0.2", "10.7.8.0/24", "2001:db8::1"],
    proxy: [{ host: "198.51.100.30", port: 3128 }],
  }),
);

test.each([
  ["198.51.100.10", 80, "public"],
  ["2001:db8:1::10", 80, "public"],
  ["10.0.0.5", 3142, "opened"],
  ["10.0.0.5", 22, "closed"],
  ["203.0.113.1", 8080, "opened"],
  ["203.0.113.1", 6379, "closed"],
  ["2001:db8::1", 80, "closed"],
  ["10.7.0.1", 80, "opened"],
  ["10.7.0.2", 80, "closed"],
  ["10.7.8.9", 80, "closed"],
  ["169.254.169.254", 80, "closed"],
  ["198.51.100.30", 3128, "closed"],
  ["0.0.0.0", 80, "closed"],
  ["::1", 80, "closed"],
  ["fe80::1", 80, "closed"],
  ["::ffff:10.0.0.9", 80, "closed"],
  ["64:ff9b::a00:9", 80, "closed"],
  ["2002:a00:9::1", 80, "closed"],
  ["not-an-address", 80, "closed"],
])("%s port %i is %s", (address, port, verdict) => {
  expect(judge(address, port)).toBe(verdict);
});

test("a private address that joins the pool changes no sandbox's rules", () => {
  const around = (guarded: string[]) => clausesOf({ opened: [], guarded, proxy: [] });
  expect(around(["10.1.2.3", "fd00::3"])).toEqual(around([]));
});

test.each([
  ["172.17.200.3/16", "172.17.0.0/16"],
  ["198.51.100.77/27", "198.51.100.64/27"],
  ["2001:db8:b::242:ac11:2/64", "2001:db8:b:0:0:0:0:0/64"],
])("%s is in %s", (address, range) => {
  expect(networkOf(address)).toBe(range);
});
