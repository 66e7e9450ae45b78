import type { BlobSource, ImageSpec, PreparedImage } from "@slotpool/protocol";
import type { Engine } from "./engine/engine.ts";
import type { Disk } from "./health/disk.ts";
import { type Images as Opened, openImages } from "./images/index.ts";
import type { PrepareOptions } from "./images/types.ts";

/** `openImages` with every default, for a node that is in no pool. */
export class Images {
  #opened: Promise<Opened> | undefined;

  constructor(
    private readonly engine: Engine,
    private readonly blobs: BlobSource,
    private readonly disk: Disk,
  ) {}

  async prepare(image: ImageSpec, options: PrepareOptions): Promise<PreparedImage> {
    const { engine, blobs, disk } = this;
    this.#opened ??= engine
      .get<{ Arch: string }>("report its version", "/version")
      .then(({ Arch }) => openImages({ engine, blobs, disk, nodeId: "", architecture: Arch }));
    return await (await this.#opened).prepare(image, options);
  }
}
