import { Id } from "@slotpool/protocol";
import { z } from "zod";

const MAX_WAIT_MS = 60_000;

export const MIB = 1024 * 1024;

export const Count = z.coerce.number().int().min(0).default(0);

/** A longer wait is cut short, which a caller that polls must expect anyway. */
export const WaitMs = Count.transform((waitMs) => Math.min(waitMs, MAX_WAIT_MS));

export const LeaseParams = z.object({ leaseId: Id });
