import { createHash } from "node:crypto";
import { Readable } from "node:stream";
import type { Node } from "@slotpool/node";
import { type Digest, type PreparedImage, SlotpoolError } from "@slotpool/protocol";
import type { Environment } from "@slotpool/tasks";
import pLimit from "p-limit";

const BUILD_TIMEOUT_MS = 600_000;
const MAX_READS = 16;
const MAX_DIGESTS = 10_000;

type Build = Extract<Environment["image"], { kind: "build" }>;

/** Images of tasks on the node's own disk. They are named by content, so datasets never collide. */
export class TaskImages {
  /** Of each task's build context as it was last read, oldest first. */
  readonly #digests = new Map<string, Promise<Digest>>();
  readonly #reads = pLimit(MAX_READS);

  constructor(private readonly node: Node) {}

  /** With `reread` the task's files are read anew; otherwise the last build of them stands. */
  async prepare(
    taskPath: string,
    image: Environment["image"],
    { reread, signal }: { reread: boolean; signal: AbortSignal },
  ): Promise<PreparedImage> {
    const options = { timeoutMs: BUILD_TIMEOUT_MS, signal };
    if (image.kind === "pull") {
      return this.node.prepareImage(image, { ...options, blobs: { open: noContext } });
    }
    const open = async (digest: Digest): Promise<Readable> =>
      Readable.from(unchanged(taskPath, image, digest), { objectMode: false });
    if (reread) this.#digests.delete(taskPath);
    try {
      const context = await this.#digestOf(taskPath, image);
      return await this.node.prepareImage({ ...image, context }, { ...options, blobs: { open } });
    } catch (error) {
      this.#digests.delete(taskPath);
      throw error;
    }
  }

  #digestOf(taskPath: string, build: Build): Promise<Digest> {
    const digest = this.#digests.get(taskPath) ?? this.#reads(digestOf, build);
    this.#digests.set(taskPath, digest);
    for (const oldest of this.#digests.keys()) {
      if (this.#digests.size <= MAX_DIGESTS) break;
      this.#digests.delete(oldest);
    }
    return digest;
  }
}

async function noContext(): Promise<never> {
  throw new SlotpoolError("not_found", "An image that is pulled has no build context.");
}

async function digestOf(build: Build): Promise<Digest> {
  const hash = createHash("sha256");
  for await (const bytes of build.context()) hash.update(bytes);
  return hash.digest("hex");
}

/** The context once more. Its end is held back until it is known to be what the image is named for. */
async function* unchanged(path: string, build: Build, digest: Digest): AsyncGenerator<Uint8Array> {
  const hash = createHash("sha256");
  let held: Uint8Array | undefined;
  for await (const bytes of build.context()) {
    hash.update(bytes);
    if (held) yield held;
    held = bytes;
  }
  if (hash.digest("hex") !== digest) {
    throw new SlotpoolError("invalid_task", `${path} changed during its build. Build it again.`);
  }
  if (held) yield held;
}
