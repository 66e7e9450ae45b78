/// <reference path="./dockerode-session.d.ts" />
import { Readable } from "node:stream";
import { type ImageSpec, SlotpoolError } from "@slotpool/protocol";
import type Docker from "dockerode";
import withSession from "dockerode/lib/session.js";
import { MAX_TIMER_MS, onAbort, Scope } from "../util/waits.ts";
import type { BuildLog } from "./build-log.ts";
import { type Engine, EngineError, hasStatus } from "./engine.ts";
import { jsonLines } from "./json-lines.ts";

export interface ImageInfo {
  id: string;
  architecture: string;
  workdir: string;
  env: Record<string, string>;
  hasEntrypoint: boolean;
}

interface Progress {
  id?: string;
  aux?: unknown;
  error?: string;
  errorDetail?: { message?: string };
}

/** Undefined if the engine does not have the image. */
export async function inspectImage(
  engine: Engine,
  reference: string,
  signal: AbortSignal,
): Promise<ImageInfo | undefined> {
  // The reference becomes part of a URL.
  if (!/^\w[\w.:@-]*(\/\w[\w.:@-]*)*$/.test(reference)) throw badReference(reference);
  try {
    const path = `/images/${reference}/json`;
    const info = await engine.get<Docker.ImageInspectInfo>("inspect an image", path, { signal });
    return {
      id: info.Id,
      architecture: info.Architecture,
      workdir: info.Config?.WorkingDir || "/",
      env: variablesOf(info.Config?.Env),
      hasEntrypoint: Boolean(info.Config?.Entrypoint?.[0]),
    };
  } catch (error) {
    if (hasStatus(error, 404)) return undefined;
    throw hasStatus(error, 400) ? badReference(reference) : error;
  }
}

/** Reads the engine's list of `NAME=value`. */
export function variablesOf(entries: string[] | null | undefined): Record<string, string> {
  const pairs = (entries ?? []).map((entry) => entry.split(/=(.*)/s, 2));
  return Object.fromEntries(pairs.map(([name, value = ""]) => [name, value]));
}

/** Makes an image with no files, which needs no registry. */
export async function importEmptyImage(
  engine: Engine,
  name: string,
  signal: AbortSignal,
): Promise<void> {
  const action = "import an image";
  const emptyTar = Readable.from([Buffer.alloc(1024)]);
  const failure = await follow(engine, action, signal, (docker, abortSignal) =>
    docker.importImage(emptyTar, { repo: name, abortSignal }),
  );
  if (failure !== undefined) throw new EngineError(engine.address, action, failure);
}

function badReference(reference: string): SlotpoolError {
  return new SlotpoolError(
    "invalid_request",
    `"${reference}" is not an image's name. Write it in lower case, as [HOST/]NAME[:TAG].`,
  );
}

/** Runs until it is done or `signal` aborts. */
export async function pullImage(
  engine: Engine,
  { reference, platform }: Extract<ImageSpec, { kind: "pull" }>,
  signal: AbortSignal,
): Promise<void> {
  // With no tag, the engine pulls every tag.
  const fromImage = /[:@][^/]*$/.test(reference) ? reference : `${reference}:latest`;
  const failure = await follow(engine, "pull an image", signal, (docker, abortSignal) =>
    docker.createImage({ fromImage, platform, abortSignal }),
  );
  if (failure === undefined) return;
  throw new SlotpoolError(
    "image_pull_failed",
    `Could not pull ${reference}: ${failure}. Check the name, and that the engine at ` +
      `${engine.address} can reach its registry.`,
  );
}

export interface Build {
  spec: Extract<ImageSpec, { kind: "build" }>;
  context: Readable;
  tag: string;
  log: BuildLog;
}

/** Builds with BuildKit until it is done or `signal` aborts, which stops the running step. */
export async function buildImage(
  engine: Engine,
  { spec, context, tag, log }: Build,
  signal: AbortSignal,
): Promise<void> {
  using session = await openSession(engine, signal);
  const { dockerfile, args = {}, target, platform } = spec;
  const options = { version: "2", session: session.id, t: tag, buildargs: args };
  const failure = await follow(
    engine,
    "build an image",
    signal,
    (docker, abortSignal) =>
      new Promise((resolve, reject) => {
        const request = {
          method: "POST",
          path: "/build?",
          options: { ...options, dockerfile, target, platform },
          file: context,
          isStream: true,
          abortSignal,
          statusCodes: { 200: true },
        };
        docker.modem.dial(request, (error, reply) => (error ? reject(error) : resolve(reply)));
      }),
    ({ id, aux }) => {
      if (id !== "moby.buildkit.trace" || typeof aux !== "string") return;
      log.push(Buffer.from(aux, "base64"));
    },
  );
  if (failure === undefined) return;
  const [cause, summary] = log.onlyFetchFailed
    ? (["image_pull_failed", "Could not fetch the build's base image"] as const)
    : (["image_build_failed", "The image's build failed"] as const);
  throw new SlotpoolError(cause, `${summary}: ${failure}`, { log: log.text() });
}

/**
 * BuildKit pulls base images only for a client that holds a session open. dockerode's `buildImage`
 * opens one too, but never closes it when the build is refused or aborted.
 */
function openSession(engine: Engine, signal: AbortSignal): Promise<Disposable & { id: string }> {
  return engine.call(
    "open a build session",
    (docker, abortSignal) =>
      new Promise((resolve, reject) => {
        withSession(docker, undefined, (error, id, close) => {
          if (error) return reject(error);
          onAbort(abortSignal, close);
          resolve({ id, [Symbol.dispose]: close });
        });
      }),
    { signal },
  );
}

/** Reads a pull's or a build's progress to its end. Returns the failure that the engine reported. */
async function follow(
  engine: Engine,
  action: string,
  signal: AbortSignal,
  request: (docker: Docker, abortSignal: AbortSignal) => Promise<unknown>,
  onProgress?: (progress: Progress) => void,
): Promise<string | undefined> {
  using scope = new Scope(signal);
  try {
    const stream = await engine.call(action, request, { signal, timeoutMs: MAX_TIMER_MS });
    let failure: string | undefined;
    for await (const progress of jsonLines<Progress>(stream as Readable, scope.signal)) {
      failure ??= progress.errorDetail?.message ?? progress.error;
      onProgress?.(progress);
    }
    return failure?.slice(-2000);
  } catch (error) {
    signal.throwIfAborted();
    if (!(error instanceof EngineError)) throw new EngineError(engine.address, action, error);
    if (error.status === undefined) throw error;
    return error.detail;
  }
}
