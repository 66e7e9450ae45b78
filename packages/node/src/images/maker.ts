import type { Readable } from "node:stream";
import { hasCause, type ImageSpec, SlotpoolError } from "@slotpool/protocol";
import type { Engine } from "../engine/engine.ts";
import { type Build, buildImage } from "../engine/images/build.ts";
import { BuildLog } from "../engine/images/build-log.ts";
import { type Disk, NO_SPACE } from "../health/disk.ts";
import { Scope } from "../util/waits.ts";
import { contextOf, withDockerfile } from "./context.ts";
import type { Credentials } from "./credentials.ts";
import type { Job } from "./job.ts";
import { hexOf, nameOf, repositoryOf } from "./names.ts";
import { stepsOf } from "./own-cache.ts";
import type { RateLimits } from "./rate-limits.ts";
import type { Copy, Store } from "./store.ts";
import type { BuildSettings } from "./types.ts";
import type { Step } from "./usage.ts";

interface Parts {
  engine: Engine;
  disk: Disk;
  store: Store;
  credentials: Credentials;
  rateLimits: RateLimits;
  architecture: string;
  forBuilds(): BuildSettings | Promise<BuildSettings>;
  /** Hears of every build, however it ended. */
  onBuilt(steps: Step[], contextBytes: number): void;
}

type Recipe = Omit<Build, "tag" | "log" | "loginFor">;

/** Builds or pulls an image on this engine. */
export class Maker {
  constructor(private readonly parts: Parts) {}

  /** `origin` is the digest that a pull's tag had when the pool first pulled it. */
  async make(job: Job, origin?: string): Promise<Copy> {
    const { rateLimits, credentials } = this.parts;
    const { spec } = job;
    // Which registries a build needs is not known beforehand, so it backs off alone.
    const registry = spec.kind === "pull" ? repositoryOf(spec.reference).host : job.key;
    const make = (reference?: string): Promise<Copy> =>
      rateLimits.retrying(registry, job, () =>
        job.timed(() =>
          spec.kind === "build"
            ? this.#build(job, spec)
            : this.#pull(job, reference ?? spec.reference),
        ),
      );
    const made = make(origin).catch((error: unknown) => {
      // A registry may drop a digest once no tag leads to it.
      const isGone =
        hasCause(error, "image_pull_failed") && /unknown|not found/.test(error.message);
      return origin !== undefined && isGone ? make() : Promise.reject(error);
    });
    return await made.catch((error: unknown) => Promise.reject(credentials.redactError(error)));
  }

  #pull(job: Job, reference: string): Promise<Copy> {
    const { store, architecture, engine } = this.parts;
    const { platform = `linux/${architecture}` } = job.spec;
    const pull = async (): Promise<Copy> => {
      if (platform === `linux/${architecture}`) {
        const present = await store.find(reference, job.signal);
        if ((present?.architecture ?? architecture) === architecture) {
          return await store.pull(job, reference);
        }
      }
      // A pull would move the name to this platform's image under everybody else. A build does not.
      const context = contextOf(`FROM ${reference}\n`);
      const plain = { dockerfile: "Dockerfile", args: {}, secrets: {} };
      return await this.#run(job, { ...plain, context, platform, pull: true });
    };
    return pull().catch((error: unknown) => {
      if (!hasCause(error, "image_pull_failed") || !NO_SPACE.test(error.message)) throw error;
      throw diskFull(engine, error);
    });
  }

  async #build(job: Job, spec: Extract<ImageSpec, { kind: "build" }>): Promise<Copy> {
    const { args: networkArgs, withTrust } = await this.parts.forBuilds();
    this.parts.credentials.hideUrls(Object.values(networkArgs));
    const secrets: Record<string, string> = {};
    let context: Readable = await job.blobs.open(spec.context, job.signal);
    if (withTrust) {
      context = withDockerfile(context, spec.dockerfile, (text) => {
        const trusting = withTrust(text);
        Object.assign(secrets, trusting.secrets);
        return trusting.dockerfile;
      });
    }
    // Builds would otherwise share `RUN --mount=type=cache`, and one could poison the next.
    const args = { ...networkArgs, ...spec.args, BUILDKIT_CACHE_MOUNT_NS: hexOf(job.key) };
    return await this.#run(job, { ...spec, context, args, secrets });
  }

  async #run(job: Job, recipe: Recipe): Promise<Copy> {
    const { engine, disk, store, credentials, onBuilt } = this.parts;
    using scope = new Scope(job.signal);
    // Otherwise a context that is cut short would read as a broken Dockerfile.
    recipe.context.on("error", (error) => scope.abort(error));
    let contextBytes = 0;
    // Paused, or listening would set it flowing before the engine reads it.
    recipe.context.pause().on("data", (chunk: Buffer) => {
      contextBytes += chunk.length;
    });
    const log = new BuildLog();
    job.log = () => credentials.redact(log.text());
    const loginFor: Build["loginFor"] = async (host) => {
      const { username = "", password, identitytoken } = (await credentials.authFor(host)) ?? {};
      return identitytoken ? ["", identitytoken] : [username, password ?? ""];
    };
    const beganAtMs = performance.now();
    try {
      await buildImage(engine, { ...recipe, tag: nameOf(job.key), log, loginFor }, scope.signal);
    } catch (error) {
      if (!hasCause(error, "image_build_failed")) throw error;
      // A failed step frees its space at once, so the disk may not have been seen full.
      const wasFull =
        disk.wasFullSince(beganAtMs) || NO_SPACE.test(`${error.message}\n${error.log}`);
      throw wasFull ? diskFull(engine, error) : error;
    } finally {
      recipe.context.destroy();
      const steps = log.steps().map((step) => ({ ...step, name: credentials.redact(step.name) }));
      onBuilt(stepsOf(steps, log.beganAtMs), contextBytes);
    }
    return await store.expect(job.key, job.signal);
  }
}

function diskFull(engine: Engine, { message, log }: SlotpoolError): SlotpoolError {
  return new SlotpoolError(
    "engine_failed",
    `The disk of the engine at ${engine.address} filled up. Free some space. ${message}`,
    { log },
  );
}
