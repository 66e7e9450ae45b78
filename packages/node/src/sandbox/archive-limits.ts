import { pipeline, type Readable, Transform } from "node:stream";
import { SlotpoolError } from "@slotpool/protocol";
import { ignore } from "../util/waits.ts";

/** How gzip, bzip2, xz and zstd begin, and a frame that zstd skips. */
const COMPRESSED = /^(1f8b08|425a68|fd377a585a00|28b52ffd|5.2a4d18)/;
const MAGIC_BYTES = 6;

/** The engine would unpack a compressed archive too, to any size. */
export function limitUpload(archive: Readable, limitMiB: number): Readable {
  let start = Buffer.alloc(0);
  return checked(archive, (chunk, bytes) => {
    if (start.length < MAGIC_BYTES) {
      start = Buffer.concat([start, chunk.subarray(0, MAGIC_BYTES)]);
      if (COMPRESSED.test(start.toString("hex"))) {
        return new SlotpoolError("invalid_request", "The upload is compressed. Send a plain tar.");
      }
    }
    if (bytes <= limitMiB * 2 ** 20) return null;
    return new SlotpoolError(
      "too_large",
      `The upload is over the node's limit of ${limitMiB} MiB.`,
    );
  });
}

/** A file with holes costs a sandbox nothing, and is sent in full. */
export function limitDownload(archive: Readable, limitMiB: number): Readable {
  return checked(archive, (_chunk, bytes) => {
    if (bytes <= limitMiB * 2 ** 20) return null;
    const message = `The sandbox's files are over the node's limit of ${limitMiB} MiB a download.`;
    return new SlotpoolError("sandbox_unusable", message);
  });
}

function checked(
  archive: Readable,
  faultIn: (chunk: Buffer, bytesSoFar: number) => Error | null,
): Readable {
  let bytes = 0;
  const check = new Transform({
    transform(chunk: Buffer, _encoding, done) {
      bytes += chunk.length;
      done(faultIn(chunk, bytes), chunk);
    },
  });
  return pipeline(archive, check, ignore);
}
