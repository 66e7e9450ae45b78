import { expect, test } from "vitest";
import { memberAddress } from "./options.ts";

test.each([
  ["http://127.0.0.1:8000,http://[::1]:8000", undefined, "127.0.0.1"],
  ["http://localhost:8000,https://head.example:8000", undefined, "0.0.0.0"],
  ["http://192.0.2.1:8000", { host: "192.0.2.9", port: 8001 }, "192.0.2.9"],
])("a member of the pool at %s, told %j, listens on %s", (scheduler, listen, host) => {
  expect(memberAddress({ scheduler, listen }, 8001)).toEqual({ host, port: 8001 });
});
