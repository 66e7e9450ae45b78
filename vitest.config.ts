import { defineConfig } from "vitest/config";
import { aliases } from "./scripts/workspace.mjs";

export default defineConfig({
  resolve: { alias: aliases },
  test: {
    include: ["{apps,packages}/*/src/**/*.test.ts", "test/**/*.test.ts"],
    globalSetup: "test/support/global-setup.ts",
    // These only catch hangs. No test asserts how fast something is.
    testTimeout: 180_000,
    hookTimeout: 180_000,
    expect: { poll: { timeout: 60_000, interval: 100 } },
  },
});
