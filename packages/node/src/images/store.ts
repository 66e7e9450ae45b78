import type { Readable } from "node:stream";
import { type ImageContent, SlotpoolError, type SpecKey } from "@slotpool/protocol";
import type { Engine } from "../engine/engine.ts";
import {
  loadImage,
  pullImage,
  pushImage,
  saveImage,
  type Watch,
} from "../engine/images/transfers.ts";
import {
  type ImageInfo,
  inspectImage,
  removeImageName,
  tagImage,
  withTag,
} from "../engine/images.ts";
import { ignore } from "../util/waits.ts";
import type { Credentials } from "./credentials.ts";
import type { Job } from "./job.ts";
import { hexOf, nameOf, repositoryOf, strayNameOf, withDigest } from "./names.ts";

/** An image on this engine. */
export interface Copy
  extends ImageContent,
    Pick<ImageInfo, "architecture" | "bytes" | "hasEntrypoint"> {
  name: string;
}

/**
 * The engine's images, by key. What we bring in keeps our name and no other, so that no caller's
 * choice moves a name that another relies on, and our name alone says what we may evict.
 */
export class Store {
  /** How many pulls of ours hold each name for the moment. Such a name is not the operator's. */
  readonly #pulling = new Map<string, number>();

  constructor(
    private readonly engine: Engine,
    private readonly credentials: Credentials,
    private readonly architecture: string,
  ) {}

  /** The operator's image of that name comes before one that we pulled earlier. */
  async copiesOf({ key, spec, signal }: Job): Promise<Copy[]> {
    const [theirs, ours] = await Promise.all([
      spec.kind === "pull" ? this.#operatorsCopy(spec.reference, signal) : undefined,
      this.find(nameOf(key), signal),
    ]);
    const architecture = spec.platform?.split("/")[1] ?? theirs?.architecture;
    const fitting = theirs?.architecture === architecture ? theirs : undefined;
    return [fitting, ours].filter((copy) => copy !== undefined);
  }

  async find(name: string, signal: AbortSignal): Promise<Copy | undefined> {
    const image = await inspectImage(this.engine, name, signal);
    return image && copyOf(name, image);
  }

  /** The image that a build has just named. */
  async expect(key: SpecKey, signal: AbortSignal): Promise<Copy> {
    const copy = await this.find(nameOf(key), signal);
    if (copy) return copy;
    throw new SlotpoolError("engine_failed", "The image was removed as soon as it was made.");
  }

  /** Pulls for the engine's own platform. With `contentId`, other content is refused. */
  async pull(
    { key, signal, onProgress }: Pick<Job, "key"> & Watch,
    reference: string,
    contentId?: string,
  ): Promise<Copy> {
    const { engine, credentials } = this;
    const present = await this.#operatorsCopy(reference, signal);
    if (present) return await this.#take(key, reference, contentId);
    const name = withTag(reference);
    using _pulling = this.#notePull(name);
    const auth = await credentials.authFor(repositoryOf(name).host);
    const digest = await pullImage(engine, name, auth, { signal, onProgress });
    const copy = await this.#take(key, name, contentId).finally(() =>
      removeImageName(engine, name).catch(ignore),
    );
    return { ...copy, origin: digest && withDigest(name, digest) };
  }

  /** Returns the reference, by digest, under which the repository now has the image. */
  async push({ key }: Job, repository: string, watch: Watch): Promise<string | undefined> {
    const { engine, credentials } = this;
    const name = `${repository}:${hexOf(key)}-${this.architecture}`;
    await tagImage(engine, nameOf(key), name);
    try {
      const auth = await credentials.authFor(repositoryOf(name).host);
      const digest = await pushImage(engine, name, auth, watch);
      return digest && withDigest(name, digest);
    } finally {
      await removeImageName(engine, name);
    }
  }

  async load(
    key: SpecKey,
    archive: Readable,
    contentId: string,
    signal: AbortSignal,
  ): Promise<Copy> {
    try {
      return await this.#take(key, await loadImage(this.engine, archive, signal), contentId);
    } finally {
      archive.destroy();
    }
  }

  /** Undefined unless one of the names has this content. */
  async save(
    names: string[],
    contentId: string,
    signal: AbortSignal,
  ): Promise<Readable | undefined> {
    for (const name of new Set(names)) {
      const image = await inspectImage(this.engine, name, signal);
      if (image?.contentId === contentId) return await saveImage(this.engine, image.id, signal);
    }
    return undefined;
  }

  /** Gives an image that has just arrived its key's name. Never aborted, or it would be nobody's. */
  async #take(key: SpecKey, arrived: string, contentId: string | undefined): Promise<Copy> {
    const { engine } = this;
    const { signal } = new AbortController();
    const name = nameOf(key);
    const old = await inspectImage(engine, name, signal);
    // Another node on this engine may have pulled it too, and dropped the registry's name.
    const image = (await inspectImage(engine, arrived, signal)) ?? old;
    if (!image) throw new SlotpoolError("engine_failed", `${arrived} was removed as it arrived.`);
    if (contentId !== undefined && image.contentId !== contentId) {
      await tagImage(engine, image.id, strayNameOf(image.id));
      throw new SlotpoolError("image_pull_failed", "What arrived is not the pool's image.");
    }
    if (old && old.id !== image.id) await tagImage(engine, old.id, strayNameOf(old.id));
    await tagImage(engine, image.id, name);
    return copyOf(name, image);
  }

  async #operatorsCopy(reference: string, signal: AbortSignal): Promise<Copy | undefined> {
    const id = idOf(withTag(reference));
    const wasPulling = this.#pulling.has(id);
    const copy = await this.find(reference, signal);
    return wasPulling || this.#pulling.has(id) ? undefined : copy;
  }

  #notePull(name: string): Disposable {
    const id = idOf(name);
    const change = (by: number): void => {
      const count = (this.#pulling.get(id) ?? 0) + by;
      if (count > 0) this.#pulling.set(id, count);
      else this.#pulling.delete(id);
    };
    change(1);
    return { [Symbol.dispose]: () => change(-1) };
  }
}

/** The same for every spelling of a reference that has a tag or a digest. */
function idOf(name: string): string {
  const { host, path } = repositoryOf(name);
  return `${host}/${path}${/[:@][^/]*$/.exec(name)?.[0]}`;
}

function copyOf(name: string, { contentId, architecture, bytes, hasEntrypoint }: ImageInfo): Copy {
  return { name, contentId, architecture, bytes, hasEntrypoint };
}
