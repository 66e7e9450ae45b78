import { createHash } from "node:crypto";
import {
  type BlobSource,
  hasCause,
  ImageSpec,
  type PreparedImage,
  SlotpoolError,
} from "@slotpool/protocol";
import { z } from "zod";
import { BuildLog } from "./engine/build-log.ts";
import type { Engine } from "./engine/engine.ts";
import { type Build, buildImage, inspectImage, pullImage } from "./engine/images.ts";
import { type Disk, NO_SPACE } from "./health/disk.ts";
import { awakeMs } from "./util/clock.ts";
import { Gate } from "./util/gate.ts";
import { parse } from "./util/parse.ts";
import { Recent } from "./util/recent.ts";
import { abortable, deferred, ignore, Scope, sharedController } from "./util/waits.ts";

const MAX_BUILDS = 4;
const MAX_PULLS = 4;
const FAILURES = { maxEntries: 256, maxAgeMs: 60_000 };

/** One build or pull, shared by all who wait for it. */
interface Job {
  waiters: number;
  controller: AbortController;
  log: BuildLog;
  /** When it got its turn, by `awakeMs()`. Never resolves if there is nothing to do. */
  began: Promise<number>;
  done: Promise<PreparedImage>;
}

/** Builds or pulls each image once, however many ask. */
export class Images {
  readonly #engine: Engine;
  readonly #blobs: BlobSource;
  readonly #disk: Disk;
  readonly #turns = { build: new Gate(MAX_BUILDS), pull: new Gate(MAX_PULLS) };
  readonly #jobs = new Map<string, Job>();
  /** A failure stands for every caller whose time limit is no greater than `upToMs`. */
  readonly #failures = new Recent<{ error: SlotpoolError; upToMs: number }>(
    FAILURES.maxEntries,
    FAILURES.maxAgeMs,
  );

  constructor(engine: Engine, blobs: BlobSource, disk: Disk) {
    this.#disk = disk;
    this.#engine = engine;
    this.#blobs = blobs;
  }

  async prepare(
    image: ImageSpec,
    options: { timeoutMs: number; signal: AbortSignal; blobs?: BlobSource },
  ): Promise<PreparedImage> {
    const spec = parse(ImageSpec, image, "image");
    const timeoutMs = parse(z.number().positive(), options.timeoutMs, "timeoutMs of an image");
    const { signal, blobs = this.#blobs } = options;
    signal.throwIfAborted();
    const hash = hashOf(spec);
    const failure = this.#failures.get(hash);
    if (failure && timeoutMs <= failure.upToMs) throw failure.error;
    const job = this.#jobs.get(hash) ?? this.#startJob(spec, hash, blobs);
    job.waiters += 1;
    using scope = new Scope(signal);
    try {
      const beganAtMs = await abortable(Promise.race([job.began, job.done]), scope.signal);
      if (typeof beganAtMs === "number") {
        const leftMs = Math.max(0, beganAtMs + timeoutMs - awakeMs());
        scope.abortAfter(leftMs, () => timedOut(spec, timeoutMs, job.log));
      }
      const prepared = await abortable(job.done, scope.signal);
      this.#failures.delete(hash);
      return prepared;
    } catch (error) {
      if (!signal.aborted && hasCause(error, "stage_timeout", "image_build_failed")) {
        const upToMs = error.code === "stage_timeout" ? timeoutMs : Number.POSITIVE_INFINITY;
        this.#failures.set(hash, { error, upToMs });
      }
      throw error;
    } finally {
      job.waiters -= 1;
      if (job.waiters === 0) {
        this.#jobs.delete(hash);
        job.controller.abort();
      }
    }
  }

  #startJob(spec: ImageSpec, hash: string, blobs: BlobSource): Job {
    const controller = sharedController();
    const { signal } = controller;
    const log = new BuildLog();
    const began = deferred<number>();
    const name = spec.kind === "pull" ? spec.reference : `slotpool-image:${hash}`;
    const work = async (): Promise<PreparedImage> => {
      if (await this.#has(name, spec, signal)) return { id: name, cached: true };
      using _turn = await this.#turns[spec.kind].enter(signal);
      began.resolve(awakeMs());
      if (spec.kind === "pull") await pullImage(this.#engine, spec, signal);
      else await this.#build({ spec, tag: name, log }, blobs, signal);
      return { id: name, cached: false };
    };
    const job = { waiters: 0, controller, log, began: began.promise, done: work() };
    job.done.catch(ignore);
    this.#jobs.set(hash, job);
    return job;
  }

  async #has(name: string, spec: ImageSpec, signal: AbortSignal): Promise<boolean> {
    const image = await inspectImage(this.#engine, name, signal);
    // A built image's name covers its platform; a pulled one's does not.
    const architecture = spec.kind === "pull" ? spec.platform?.split("/")[1] : undefined;
    return image !== undefined && (architecture ?? image.architecture) === image.architecture;
  }

  async #build(
    build: Omit<Build, "context">,
    blobs: BlobSource,
    signal: AbortSignal,
  ): Promise<void> {
    using scope = new Scope(signal);
    const context = await blobs.open(build.spec.context, signal);
    // Otherwise a context that is cut short would read as a broken Dockerfile.
    context.on("error", (error) => scope.abort(error));
    const beganAtMs = performance.now();
    try {
      await buildImage(this.#engine, { ...build, context }, scope.signal);
    } catch (error) {
      if (!hasCause(error, "image_build_failed")) throw error;
      // A failed step frees its space at once, so the disk may not have been seen full.
      if (!this.#disk.wasFullSince(beganAtMs) && !NO_SPACE.test(`${error.message}\n${error.log}`))
        throw error;
      const message = `The engine's disk filled up during a build. Free some space. ${error.message}`;
      throw new SlotpoolError("engine_failed", message, { log: error.log });
    } finally {
      context.destroy();
    }
  }
}

/** Images outlive releases, so what goes into this hash, and in which order, must not change. */
export function hashOf(spec: ImageSpec): string {
  const byName = ([a]: [string, string], [b]: [string, string]): number => (a < b ? -1 : 1);
  const parts =
    spec.kind === "pull"
      ? [spec.reference]
      : [spec.context, spec.dockerfile, Object.entries(spec.args ?? {}).sort(byName), spec.target];
  const text = JSON.stringify([spec.kind, spec.platform, ...parts]);
  return createHash("sha256").update(text).digest("hex").slice(0, 32);
}

function timedOut(spec: ImageSpec, timeoutMs: number, log: BuildLog): SlotpoolError {
  const work = spec.kind === "pull" ? `The pull of ${spec.reference}` : "The image's build";
  return new SlotpoolError(
    "stage_timeout",
    `${work} did not finish in ${timeoutMs / 1000} s. Raise its time limit if it needs longer.`,
    { log: log.text() || undefined },
  );
}
