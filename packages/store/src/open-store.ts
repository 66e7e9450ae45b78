import { SlotpoolError } from "@slotpool/protocol";
import { openFolderStore } from "./folder-store.ts";
import { openS3Store } from "./s3-store.ts";
import type { Store } from "./store.ts";

/** Opens the store in a folder, or at `s3://bucket/prefix` with the usual AWS variables. */
export async function openStore(location: string): Promise<Store & { close(): void }> {
  if (location.startsWith("s3:")) return openS3Store(location);
  if (location === "" || /^[a-z][a-z0-9+.-]*:\/\//i.test(location)) {
    throw new SlotpoolError(
      "invalid_config",
      "The store must be a folder or s3://BUCKET/PREFIX. An S3 server's URL goes in AWS_ENDPOINT_URL.",
    );
  }
  return { ...(await openFolderStore(location)), close: () => {} };
}
