import { randomInt } from "node:crypto";
import {
  IMAGE_FAILURE_MS,
  IMAGE_MEMORY_MS,
  ImageAdvice,
  type ImageClaim,
  type ImageReport,
  type ImageReportReply,
} from "@slotpool/protocol";
import { z } from "zod";
import type { Database } from "../redis/database.ts";
import { list, script } from "../redis/script.ts";
import claimImageLua from "./lua/claim-image.lua?raw";
import lib from "./lua/lib.lua?raw";
import reportImagesLua from "./lua/report-images.lua?raw";

export const IMAGE_LIMITS = {
  records: 50_000,
  memoryMs: IMAGE_MEMORY_MS,
  failureMs: IMAGE_FAILURE_MS,
  /** Holders that are remembered for one image, and how many of them a choice looks at. */
  holders: 128,
  sample: 16,
  /** Transfers that one node serves at once. Each adds a holder, so the holders triple a round. */
  transfers: 2,
  /** Work lapses unless it is reported within this time. Nodes report every 2 s. */
  workMs: 12_000,
  /** How long a silent holder, which may only be restarting, is waited for. */
  absenceMs: 20_000,
} as const;

const claim = script<object>(`${lib}\n${claimImageLua}`)(ImageAdvice);
const report = script<object>(`${lib}\n${reportImagesLua}`)(
  z.object({ epoch: z.string(), lostTokens: list(z.string()), refusedKeys: list(z.string()) }),
);

export function claimImage(database: Database, args: ImageClaim): Promise<ImageAdvice> {
  const seed = randomInt(2 ** 30);
  return database.runScript("claimImage", claim, { ...args, limits: IMAGE_LIMITS, seed });
}

export function reportImages(database: Database, args: ImageReport): Promise<ImageReportReply> {
  return database.runScript("reportImages", report, { ...args, limits: IMAGE_LIMITS });
}
