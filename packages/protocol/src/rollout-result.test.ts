import { expect, test } from "vitest";
import { SlotpoolError } from "./errors.ts";
import { failedResult, shouldRetry } from "./rollout-result.ts";

test.each([
  ["verifier_tools_unavailable", 0, true],
  ["verifier_tools_unavailable", 1, false],
  ["engine_failed", 1, true],
])("whether %s is retried after %i tool calls is %s", (cause, toolCalls, isRetried) => {
  const result = { ...failedResult("verify", new SlotpoolError(cause, "")), agent: { toolCalls } };
  expect(shouldRetry(result, 1, 3)).toBe(isRetried);
});
