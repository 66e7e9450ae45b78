import { hasCause, messageOf } from "@slotpool/protocol";

export interface Finding {
  /** A `warning` leaves the pool usable, and a `problem` does not. */
  level: "ok" | "warning" | "problem";
  /** What was checked, such as "node n1". */
  subject: string;
  /** What was seen and, unless all is well, the fix. */
  message: string;
  /** Set if the subject could not be reached at all. */
  isAbsent?: boolean;
}

const finding =
  (level: Finding["level"]) =>
  (subject: string, message: string): Finding => ({ level, subject, message });

export const ok = finding("ok");
export const warning = finding("warning");
export const problem = finding("problem");

/** Runs a check whose failure, which already names its fix, is a finding too. */
export function attempt(subject: string, check: () => Promise<Finding[]>): Promise<Finding[]> {
  return check().catch((error: unknown) => {
    const isAbsent = hasCause(error, "scheduler_unreachable", "engine_failed") || undefined;
    return [{ ...problem(subject, messageOf(error)), isAbsent }];
  });
}
