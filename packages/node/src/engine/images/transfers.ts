import type { Readable } from "node:stream";
import { SlotpoolError } from "@slotpool/protocol";
import { MAX_TIMER_MS, Scope } from "../../util/waits.ts";
import { type Engine, EngineError } from "../engine.ts";
import { withTag } from "../images.ts";
import { dial, follow, type Request } from "./requests.ts";

/** A login as the engine takes it. */
export interface RegistryAuth {
  serveraddress: string;
  username?: string;
  password?: string;
  identitytoken?: string;
}

export interface Watch {
  signal: AbortSignal;
  onProgress?: () => void;
}

/** Returns the manifest's digest. It runs until it is done or `signal` aborts. */
export function pullImage(
  engine: Engine,
  reference: string,
  authconfig: RegistryAuth | undefined,
  watch: Watch,
): Promise<string | undefined> {
  // With no tag, the engine pulls every tag.
  const request = {
    path: "/images/create?",
    options: { fromImage: withTag(reference) },
    authconfig,
  };
  return withRegistry(engine, { verb: "pull", reference, request }, watch);
}

/** As `pullImage`. `name` is REPOSITORY:TAG. */
export function pushImage(
  engine: Engine,
  name: string,
  auth: RegistryAuth | undefined,
  watch: Watch,
): Promise<string | undefined> {
  const at = name.lastIndexOf(":");
  const path = `/images/${name.slice(0, at)}/push?`;
  const request = { path, options: { tag: name.slice(at + 1) }, authconfig: auth ?? {} };
  return withRegistry(engine, { verb: "push", reference: name, request }, watch);
}

async function withRegistry(
  engine: Engine,
  { verb, reference, request }: { verb: string; reference: string; request: Request },
  { signal, onProgress }: Watch,
): Promise<string | undefined> {
  let digest: string | undefined;
  const failure = await follow(engine, `${verb} an image`, request, signal, ({ status }) => {
    if (!status?.startsWith("Retrying")) onProgress?.();
    digest = /digest: (sha256:[0-9a-f]{64})/i.exec(status ?? "")?.[1] ?? digest;
  });
  if (failure === undefined) return digest;
  throw new SlotpoolError(
    "image_pull_failed",
    `Could not ${verb} ${reference}: ${failure}. Check the name, that the engine at ` +
      `${engine.address} can reach its registry, and \`docker login\` for the node's user.`,
  );
}

/** By its id, an image is saved with none of its names. The engine may take minutes to begin. */
export function saveImage(engine: Engine, id: string, signal: AbortSignal): Promise<Readable> {
  const request = dial<Readable>({ method: "GET", path: `/images/${id}/get`, isStream: true });
  return engine.call("save an image", request, { signal, timeoutMs: MAX_TIMER_MS });
}

/** Returns the image's id. The engine checks each layer against the image's list of them. */
export async function loadImage(
  engine: Engine,
  file: Readable,
  signal: AbortSignal,
): Promise<string> {
  using scope = new Scope(signal);
  file.on("error", (error) => scope.abort(error));
  let id: string | undefined;
  const action = "load an image";
  const request = { path: "/images/load?", options: { quiet: true }, file };
  const failure = await follow(engine, action, request, scope.signal, ({ stream }) => {
    id ??= /^Loaded image ID: (sha256:[0-9a-f]{64})/.exec(stream ?? "")?.[1];
  });
  if (failure === undefined && id !== undefined) return id;
  throw new EngineError(engine.address, action, failure ?? "the archive holds no unnamed image");
}
