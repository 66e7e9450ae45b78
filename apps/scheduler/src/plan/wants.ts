import { imageKeyOf, type Prospect, sandboxKeyOf } from "@slotpool/protocol";

/** What a slot will start, by the keys that nodes report. */
export interface Wants {
  imageKey: string;
  /** Absent if the sandbox cannot be started ahead. */
  sandboxKey?: string;
}

export function wantsOf(prospect: Omit<Prospect, "count">): Wants {
  const sandboxKey = prospect.sandbox && sandboxKeyOf(prospect);
  return { imageKey: imageKeyOf(prospect.image), sandboxKey };
}

export const encodeWants = ({ imageKey, sandboxKey = "" }: Wants): string =>
  `${imageKey} ${sandboxKey}`;

export function decodeWants(text: string): Wants {
  const [imageKey = "", sandboxKey] = text.split(" ");
  return { imageKey, sandboxKey: sandboxKey || undefined };
}
