import { createHash } from "node:crypto";
import { z } from "zod";
import { ImageSpec, Resources, SandboxSpec } from "./sandbox.ts";

/** The most prospects in one reply to a node's report. */
export const MAX_AHEAD = 32;
/** The most image keys, and the most kinds of warm sandbox, in a node's report. */
export const MAX_REPORTED_IMAGES = 256;
export const MAX_REPORTED_WARM = 64;

/** What a slot is about to start. */
export const Expectation = z.object({
  image: ImageSpec,
  /** Without it, only the image is prepared. */
  sandbox: SandboxSpec.omit({ image: true }).optional(),
  /** The limit on the image's build or pull. */
  setupMs: z.int().positive().optional(),
});
export type Expectation = z.infer<typeof Expectation>;

/** Sandboxes that are likely to be asked for soon. It is a hint, and nothing depends on it. */
export const Prospect = Expectation.extend({
  resources: Resources,
  /** How many. In a reply to a node, 0 asks for the image alone. */
  count: z.int().min(0).max(1_000_000),
});
export type Prospect = z.infer<typeof Prospect>;

/** 128 bits of a SHA-256: too many for anybody to make one spec pass for another. */
export const SpecKey = z.string().regex(/^[\w-]{22}$/);
export type SpecKey = z.infer<typeof SpecKey>;

/** The keys of the images that a node holds, the most recently used first. */
export const HeldImages = z.array(SpecKey).max(MAX_REPORTED_IMAGES);

/** A node's unused sandboxes, ready or starting, by `sandboxKeyOf`. */
export const WarmSandboxes = z
  .array(z.object({ key: SpecKey, count: z.int().min(1) }))
  .max(MAX_REPORTED_WARM);
export type WarmSandboxes = z.infer<typeof WarmSandboxes>;

/** The same for specs that give the same image, in every process. */
export function imageKeyOf(image: ImageSpec): SpecKey {
  return keyOf(image.kind === "build" ? { ...image, args: image.args ?? {} } : image);
}

/** The same for sandboxes of which one can stand in for the other. */
export function sandboxKeyOf({
  image,
  resources,
  sandbox = {},
}: Pick<Prospect, "image" | "resources" | "sandbox">): SpecKey {
  return keyOf([imageKeyOf(image), resources, { ...sandbox, env: sandbox.env ?? {} }]);
}

function keyOf(spec: unknown): SpecKey {
  const text = JSON.stringify(spec, (_name, value: unknown) =>
    typeof value === "object" && value !== null && !Array.isArray(value)
      ? Object.fromEntries(Object.entries(value).sort(([a], [b]) => (a < b ? -1 : 1)))
      : value,
  );
  return createHash("sha256").update(text).digest().toString("base64url", 0, 16);
}
