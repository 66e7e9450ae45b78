import { SlotpoolError } from "@slotpool/protocol";
import { Bucket } from "./bucket.ts";
import { S3Blobs } from "./s3-blobs.ts";
import { createS3Client, customEndpoint } from "./s3-client.ts";
import {
  checkedKey,
  checkedPrefix,
  checkFormat,
  FORMAT_VERSION,
  isRecordKey,
  type Records,
  type Store,
} from "./store.ts";

const LOCATION = /^s3:\/\/([\w.-]+)((?:\/(?!\.\.?(?:\/|$))[\w.=-]+)*)\/?$/;
const FORMAT_KEY = "format-version";

/** Opens the store under a prefix of a bucket that exists. Several processes may share it. */
export async function openS3Store(location: string): Promise<Store & { close(): void }> {
  const [, name, path = ""] = LOCATION.exec(location) ?? [];
  if (!name) {
    throw new SlotpoolError(
      "invalid_config",
      "An S3 store is s3://BUCKET/PREFIX, in letters, digits and . _ - = alone. Its key and " +
        "endpoint go in AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY and AWS_ENDPOINT_URL.",
    );
  }
  const endpoint = customEndpoint();
  const s3 = await createS3Client(endpoint);
  const address = `s3://${name}${path}${endpoint ? ` at ${endpoint.origin}` : ""}`;
  const bucket = new Bucket(s3, name, `${path}/`.slice(1), address);
  try {
    await checkBucket(bucket);
  } catch (error) {
    s3.destroy();
    throw error;
  }
  return { blobs: new S3Blobs(bucket), records: s3Records(bucket), close: () => s3.destroy() };
}

async function checkBucket(bucket: Bucket): Promise<void> {
  const ours = `${FORMAT_VERSION}\n`;
  // Looked for first, since a server that ignores the condition would overwrite another format's.
  if ((await bucket.list(FORMAT_KEY).next()).value?.key !== FORMAT_KEY) {
    await bucket.create(FORMAT_KEY, ours);
  }
  checkFormat((await bucket.read(FORMAT_KEY)) ?? "", `${FORMAT_KEY} of ${bucket.address}`);
  if (await bucket.create(FORMAT_KEY, ours)) {
    throw new SlotpoolError(
      "invalid_config",
      `The server of ${bucket.address} ignores If-None-Match, so a rollout could get two results. ` +
        "Use a server, or a version of it, that supports conditional writes.",
    );
  }
}

function s3Records(bucket: Bucket): Records {
  const top = "records/";
  return {
    create: async (key, text) => bucket.create(top + checkedKey(key), text),
    read: async (key) => bucket.read(top + checkedKey(key)),
    remove: async (key) => bucket.remove(top + checkedKey(key)),
    async *list(prefix) {
      for await (const object of bucket.list(top + checkedPrefix(prefix))) {
        const key = object.key.slice(top.length);
        if (isRecordKey(key)) yield { ...object, key };
      }
    },
  };
}
