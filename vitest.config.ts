import { availableParallelism } from "node:os";
import { configDefaults, defineConfig } from "vitest/config";
import { aliases } from "./scripts/workspace.mjs";

export default defineConfig({
  resolve: { alias: aliases },
  test: {
    include: ["{apps,packages}/*/src/**/*.test.ts", "{bench,scripts,test}/**/*.test.ts"],
    exclude: [
      ...configDefaults.exclude,
      ...(process.env.SLOTPOOL_LONG_TESTS ? [] : ["**/*.long.test.ts"]),
    ],
    globalSetup: "test/support/global-setup.ts",
    // The default on two cores is one worker, but tests mostly wait for Docker. More than a few
    // would only queue at the one engine.
    maxWorkers: availableParallelism() > 4 ? 4 : 2,
    // These only catch hangs. No test asserts how fast something is.
    testTimeout: 180_000,
    hookTimeout: 180_000,
    expect: { poll: { timeout: 60_000, interval: 100 } },
  },
});
