import { expect, test } from "vitest";
import { withTrust } from "./build-trust.ts";

const TRUST = { files: { "/ca.pem": "PEM" }, env: { CA: "/ca.pem" } };
const MOUNT = "--mount=type=secret,id=slotpool-trust-0,target=/ca.pem,mode=0444";

/** `%` stands for the mount, and a line of `+` for the variable. Neither is in the input. */
test.each([
  [
    "every stage and RUN",
    'FROM a AS b\n+\nRUN x\n  run ["y"]\nfrom c\n+\nRUN z'.replace(/run/gi, "$& %"),
  ],
  ["a continued line", "FROM \\\n a\n+\nRUN % x \\\n# note\n\nRUN y"],
  ["another escape character", "# escape=`\nFROM a\n+\nRUN % x `\nRUN y\\\nRUN % z"],
  ["a heredoc", "FROM a\n+\nCOPY <<'END' /q.sql\nFROM t\nRUN x\nEND\nRUN % y"],
  ["a shift that opens no heredoc", 'FROM a\n+\nRUN % echo "1 <<N"\nRUN % y'],
])("rewrites a Dockerfile with %s", (_, text) => {
  expect(withTrust(text.replace(/ %|\+\n/g, ""), TRUST)).toEqual({
    dockerfile: `${text.replaceAll("%", MOUNT).replaceAll("+", "ARG CA=/ca.pem")}\n`,
    secrets: { "slotpool-trust-0": "PEM" },
  });
});
