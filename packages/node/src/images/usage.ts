import { createHash } from "node:crypto";
import { mkdir, readFile, rename, writeFile } from "node:fs/promises";
import { dirname, join } from "node:path";
import { MAX_REPORTED_IMAGES, messageOf, SpecKey } from "@slotpool/protocol";
import { z } from "zod";
import type { ImageLogger } from "./types.ts";

const SAVE_INTERVAL_MS = 10_000;
const MAX_IMAGES = 20_000;
const MAX_STEPS = 20_000;

/** A step of one of our builds, by which its cache records are known. */
const Step = z.object({
  kind: z.enum(["context", "base", "download", "files", "run"]),
  /** The base image, the URL or the command. */
  subject: z.string().optional(),
  fromMs: z.number(),
  toMs: z.number(),
});
export type Step = z.infer<typeof Step>;

const Saved = z.object({
  version: z.literal(1),
  /** The least recently used first. */
  images: z.array(z.tuple([SpecKey, z.object({ name: z.string(), usedAtMs: z.number() })])),
  steps: z.array(Step),
});

type Use = z.infer<typeof Saved>["images"][number][1];

/**
 * When each image was last used, and which build cache is ours. Losing it costs only the order of
 * eviction, and leaves that cache to the engine, so it is written lazily.
 */
export class Usage {
  readonly #images = new Map<SpecKey, Use>();
  #steps: Step[] = [];
  #held: SpecKey[] | undefined;
  #isDirty = false;
  #saving: Promise<void> = Promise.resolve();
  readonly #timer = setInterval(() => this.#save(), SAVE_INTERVAL_MS).unref();

  private constructor(
    private readonly file: string | undefined,
    private readonly logger: ImageLogger | undefined,
  ) {}

  /** One folder may serve several engines. */
  static async open(
    folder: string | undefined,
    engineAddress: string,
    logger: ImageLogger | undefined,
  ): Promise<Usage> {
    const engine = createHash("sha256").update(engineAddress).digest("hex").slice(0, 8);
    const usage = new Usage(folder && join(folder, `images-${engine}.json`), logger);
    await usage.#read();
    return usage;
  }

  get steps(): readonly Step[] {
    return this.#steps;
  }

  get(key: SpecKey): Use | undefined {
    return this.#images.get(key);
  }

  entries(): [SpecKey, Use][] {
    return [...this.#images];
  }

  held(): SpecKey[] {
    this.#held ??= [...this.#images.keys()].slice(-MAX_REPORTED_IMAGES).reverse();
    return this.#held;
  }

  touch(key: SpecKey, name: string): void {
    this.#images.delete(key);
    this.#images.set(key, { name, usedAtMs: Date.now() });
    if (this.#images.size > MAX_IMAGES) this.#images.delete(this.#images.keys().next().value ?? "");
    const others = this.#held?.filter((each) => each !== key);
    this.#held = others && [key, ...others.slice(0, MAX_REPORTED_IMAGES - 1)];
    this.#isDirty = true;
  }

  forget(key: SpecKey): void {
    if (!this.#images.delete(key)) return;
    this.#held = undefined;
    this.#isDirty = true;
  }

  changeSteps(added: Step[], dropped: ReadonlySet<Step> = new Set()): void {
    if (added.length + dropped.size === 0) return;
    this.#steps = [...this.#steps.filter((step) => !dropped.has(step)), ...added].slice(-MAX_STEPS);
    this.#isDirty = true;
  }

  close(): Promise<void> {
    clearInterval(this.#timer);
    return this.#save();
  }

  async #read(): Promise<void> {
    const { file } = this;
    if (file === undefined) return;
    try {
      const { images, steps } = Saved.parse(JSON.parse(await readFile(file, "utf8")));
      for (const [key, use] of images) this.#images.set(key, use);
      this.#steps = steps;
    } catch (error) {
      if ((error as NodeJS.ErrnoException).code === "ENOENT") return;
      this.logger?.warn({ file }, "cannot read the order of images' use, so it starts anew");
    }
  }

  #save(): Promise<void> {
    this.#saving = this.#saving.then(async () => {
      const { file } = this;
      if (file === undefined || !this.#isDirty) return;
      this.#isDirty = false;
      const text = JSON.stringify({ version: 1, images: this.entries(), steps: this.#steps });
      const draft = `${file}.${process.pid}`;
      try {
        await mkdir(dirname(file), { recursive: true });
        await writeFile(draft, text, { mode: 0o600 });
        await rename(draft, file);
      } catch (error) {
        this.logger?.warn({ file, reason: messageOf(error) }, "cannot save the images' use");
      }
    });
    return this.#saving;
  }
}
