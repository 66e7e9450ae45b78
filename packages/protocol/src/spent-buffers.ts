// V8 lets 32 MiB of dead buffers pile up between young collections, and counts them against the
// old heap's limit meanwhile. A small, quiet heap has 8 MiB to spare, so a transfer would start one
// full collection after another, at twice its own CPU. While one runs, the heap gets more room.
import { Transform } from "node:stream";
import { getHeapStatistics, setFlagsFromString } from "node:v8";

const STEP_BYTES = 16 * 1024 * 1024;
const SPARE_BYTES = 96 * 1024 * 1024;
/** A larger heap has room enough. */
const MAX_HEAP_BYTES = 256 * 1024 * 1024;
const QUIET_MS = 1000;
/** With less, the two ends of a transfer take turns at waiting for each other. */
const BUFFERED_BYTES = 2 * 1024 * 1024;

let notedBytes = 0;
let restoring: NodeJS.Timeout | undefined;

/** Notes a transfer's buffers, which will soon be garbage. */
export function noteSpent(bytes: number): void {
  notedBytes += bytes;
  if (notedBytes < STEP_BYTES) return;
  notedBytes = 0;
  if (restoring) return void restoring.refresh();
  const heapBytes = getHeapStatistics().used_heap_size;
  if (heapBytes > MAX_HEAP_BYTES) return;
  setFlagsFromString(`--heap-growing-percent=${Math.ceil((100 * SPARE_BYTES) / heapBytes)}`);
  restoring = setTimeout(() => {
    restoring = undefined;
    setFlagsFromString("--heap-growing-percent=0");
  }, QUIET_MS).unref();
}

/** A `PassThrough` for one hop of a transfer, which notes its bytes as spent. */
export function notingSpent(): Transform {
  return new Transform({
    readableHighWaterMark: BUFFERED_BYTES,
    transform(chunk: Buffer, _encoding, done) {
      noteSpent(chunk.length);
      done(null, chunk);
    },
  });
}
