import { type Cause, SlotpoolError } from "@slotpool/protocol";
import type { z } from "zod";

/** Callers in the same process skip the HTTP schemas, so the node checks its input itself. */
export function parse<Schema extends z.ZodType>(
  schema: Schema,
  value: unknown,
  what: string,
  cause: Cause = "invalid_request",
): z.output<Schema> {
  const parsed = schema.safeParse(value);
  if (parsed.success) return parsed.data;
  const faults = parsed.error.issues.map(({ path, message }) =>
    path.length > 0 ? `${path.join(".")}: ${message}` : message,
  );
  throw new SlotpoolError(cause, `Invalid ${what}: ${faults.join("; ")}.`);
}
