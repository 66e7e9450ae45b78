import { expect, test } from "vitest";
import { isLoopback, parseListenAddress, urlOf } from "./listen-address.ts";

test.each([
  ["127.0.0.1:8000", "127.0.0.1", 8000],
  ["0.0.0.0:0", "0.0.0.0", 0],
  ["node-1.example:65535", "node-1.example", 65_535],
  ["[::1]:80", "::1", 80],
])("reads %s, and writes it back as a URL", (text, host, port) => {
  expect(parseListenAddress(text)).toEqual({ host, port });
  expect(urlOf({ host, port })).toBe(`http://${text}`);
});

test.each(["", "8000", ":8000", "host", "host:", "host:65536", "host:-1", "::1:80", "http://a:1"])(
  "refuses %j, and shows the form",
  (text) => {
    expect(() => parseListenAddress(text)).toThrow(`Cannot listen on "${text}". Give HOST:PORT`);
  },
);

test.each([
  ["localhost", true],
  ["127.0.0.1", true],
  ["127.8.9.10", true],
  ["::1", true],
  ["0.0.0.0", false],
  ["::", false],
  ["192.0.2.1", false],
  ["127.0.0.1.example", false],
])("whether %s is loopback: %s", (host, loopback) => {
  expect(isLoopback(host)).toBe(loopback);
});
