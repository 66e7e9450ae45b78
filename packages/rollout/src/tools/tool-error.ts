import { hasCause } from "@slotpool/protocol";

/** A call that cannot be done as asked. The message is for the model. */
export class ToolError extends Error {}

/** Whether the agent's own request, or what it did to its sandbox, can have caused the error. */
export function isAgentsDoing(error: unknown): error is Error {
  return (
    error instanceof ToolError ||
    hasCause(
      error,
      "sandbox_unusable",
      "invalid_request",
      "too_large",
      "conflict",
      "busy",
      "not_found",
    )
  );
}
