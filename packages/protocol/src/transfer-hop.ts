import { PassThrough } from "node:stream";

/** With less, the two ends of a transfer take turns at waiting for each other. */
const BUFFERED_BYTES = 2 * 1024 * 1024;

/** The buffer between the two ends of a transfer. */
export function transferHop(): PassThrough {
  return new PassThrough({ readableHighWaterMark: BUFFERED_BYTES });
}
