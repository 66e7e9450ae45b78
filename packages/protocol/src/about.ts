import { z } from "zod";

/** Every daemon's reply to `GET /v1/about`. */
export const About = z.object({
  /** Of the slotpool package. */
  version: z.string(),
  /** Its clock. */
  nowMs: z.number(),
});
export type About = z.infer<typeof About>;
