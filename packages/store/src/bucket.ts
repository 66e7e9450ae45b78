import { randomUUID } from "node:crypto";
import type { Readable } from "node:stream";
import { setTimeout as sleep } from "node:timers/promises";
import type { CompletedPart, S3, S3ServiceException } from "@aws-sdk/client-s3";
import { messageOf, SlotpoolError } from "@slotpool/protocol";

const REPLY_TIMEOUT_MS = 5000;
const SLOWEST_BYTES_PER_MS = 200;
const PART_BYTES = 8 * 1024 ** 2;
const MAX_CONFLICTS = 5;

/** The longest wait for the reply to one try. */
const within = (sentBytes = 0): { requestTimeout: number } => ({
  requestTimeout: Math.ceil(REPLY_TIMEOUT_MS + sentBytes / SLOWEST_BYTES_PER_MS),
});

/** S3 tells whole seconds. Their last moment is never earlier than the write was. */
const msOf = (time = new Date()): number => Math.floor(time.getTime() / 1000) * 1000 + 999;

const metadataOf = (error: unknown): S3ServiceException["$metadata"] =>
  (error as Partial<S3ServiceException>).$metadata ?? {};

/** The objects under one prefix of a bucket. Faults throw `store_failed`. */
export class Bucket {
  constructor(
    private readonly s3: S3,
    private readonly name: string,
    /** Empty, or ending in a slash. */
    private readonly prefix: string,
    /** Fit for messages. */
    readonly address: string,
  ) {}

  /** When the object was written, or undefined if there is none. */
  async writtenAtMs(key: string): Promise<number | undefined> {
    try {
      return msOf((await this.s3.headObject(this.at(key), within())).LastModified);
    } catch (error) {
      if (metadataOf(error).httpStatusCode === 404) return undefined;
      throw this.explain(error);
    }
  }

  async open(key: string, abortSignal?: AbortSignal): Promise<Readable | undefined> {
    try {
      return (await this.s3.getObject(this.at(key), { ...within(), abortSignal })).Body as Readable;
    } catch (error) {
      abortSignal?.throwIfAborted();
      if ((error as Error).name === "NoSuchKey") return undefined;
      throw this.explain(error);
    }
  }

  async read(key: string): Promise<string | undefined> {
    const body = await this.open(key);
    return body && Buffer.concat(await this.guarded(body.toArray())).toString();
  }

  /** Writes only if the key is absent, and says whether it did. */
  async create(key: string, text: string): Promise<boolean> {
    const [Body, writer] = [Buffer.from(text), randomUUID()];
    const request = { ...this.at(key), Body, IfNoneMatch: "*", Metadata: { writer } };
    for (let tries = 1; ; tries++) {
      try {
        await this.s3.putObject(request, within(Body.length));
        return true;
      } catch (error) {
        const { httpStatusCode, attempts = 1 } = metadataOf(error);
        if (httpStatusCode === 412) {
          // A try whose reply was lost may have written the object that is now in our way.
          return (attempts > 1 || tries > 1) && (await this.writerOf(key)) === writer;
        }
        // 409 is another write to the key, whose outcome is still open.
        if (httpStatusCode !== 409 || tries === MAX_CONFLICTS) throw this.explain(error);
        await sleep(tries * 50);
      }
    }
  }

  async write(key: string, Body: Buffer): Promise<void> {
    await this.guarded(this.s3.putObject({ ...this.at(key), Body }, within(Body.length)));
  }

  /** Holds one part in memory at a time. Nothing appears unless `bytes` ends well. */
  async upload(key: string, bytes: AsyncIterable<Uint8Array>): Promise<void> {
    const Parts: CompletedPart[] = [];
    let upload: { Bucket: string; Key: string; UploadId: string | undefined } | undefined;
    try {
      for await (const Body of partsOf(bytes)) {
        if (!upload && Body.length < PART_BYTES) return await this.write(key, Body);
        upload ??= {
          ...this.at(key),
          UploadId: (await this.s3.createMultipartUpload(this.at(key), within())).UploadId,
        };
        const PartNumber = Parts.length + 1;
        const part = await this.s3.uploadPart({ ...upload, PartNumber, Body }, within(Body.length));
        Parts.push({ PartNumber, ETag: part.ETag });
      }
      if (!upload) return await this.write(key, Buffer.alloc(0));
      const whole = { ...upload, MultipartUpload: { Parts } };
      await this.s3.completeMultipartUpload(whole, within(PART_BYTES));
    } catch (error) {
      if (upload) await this.s3.abortMultipartUpload(upload, within()).catch(() => {});
      throw this.explain(error);
    }
  }

  async remove(key: string, abortSignal?: AbortSignal): Promise<void> {
    await this.guarded(this.s3.deleteObject(this.at(key), { ...within(), abortSignal }));
  }

  /** In the order of their keys, a page at a time. */
  async *list(start: string): AsyncGenerator<{ key: string; writtenAtMs: number }> {
    let ContinuationToken: string | undefined;
    do {
      const request = { Bucket: this.name, Prefix: this.prefix + start, ContinuationToken };
      const page = await this.guarded(this.s3.listObjectsV2(request, within()));
      for (const { Key = "", LastModified } of page.Contents ?? []) {
        yield { key: Key.slice(this.prefix.length), writtenAtMs: msOf(LastModified) };
      }
      ContinuationToken = page.IsTruncated ? page.NextContinuationToken : undefined;
    } while (ContinuationToken);
  }

  /** No `cause`: the SDK's errors can quote the request, a session token included. */
  explain(error: unknown): SlotpoolError {
    if (error instanceof SlotpoolError) return error;
    const { name, code } = error as NodeJS.ErrnoException;
    const status = metadataOf(error).httpStatusCode;
    const reason = status
      ? `HTTP ${status}, ${name}`
      : name === "TimeoutError"
        ? "it does not answer"
        : (code ?? messageOf(error));
    return new SlotpoolError(
      "store_failed",
      `Cannot use the store ${this.address} (${reason}). ${fixFor(name, status)}`,
    );
  }

  private async writerOf(key: string): Promise<string | undefined> {
    return (await this.guarded(this.s3.headObject(this.at(key), within()))).Metadata?.writer;
  }

  private at(key: string): { Bucket: string; Key: string } {
    return { Bucket: this.name, Key: this.prefix + key };
  }

  private guarded<T>(operation: Promise<T>): Promise<T> {
    return operation.catch((error: unknown) => Promise.reject(this.explain(error)));
  }
}

function fixFor(name: string, status: number | undefined): string {
  if (name === "NoSuchBucket") return "Create the bucket, or correct its name.";
  if (name === "RequestTimeTooSkewed") return "Set this machine's clock.";
  if (status === 501) return "The server must support conditional writes (If-None-Match).";
  if (status === 401 || status === 403 || name === "CredentialsProviderError") {
    return (
      "Set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY to a key that may list, read, write and " +
      "delete there."
    );
  }
  return "Check the server and its space, AWS_ENDPOINT_URL and AWS_REGION.";
}

/** Parts of exactly `PART_BYTES`, as some servers demand, and then what is left. */
async function* partsOf(bytes: AsyncIterable<Uint8Array>): AsyncGenerator<Buffer> {
  const held: Uint8Array[] = [];
  let room = PART_BYTES;
  for await (let chunk of bytes) {
    while (chunk.length >= room) {
      yield Buffer.concat([...held.splice(0), chunk.subarray(0, room)]);
      chunk = chunk.subarray(room);
      room = PART_BYTES;
    }
    held.push(chunk);
    room -= chunk.length;
  }
  if (room < PART_BYTES) yield Buffer.concat(held);
}
