import { posix } from "node:path";
import { finished, Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { type ArchiveSource, SlotpoolError } from "@slotpool/protocol";
import { extract, pack } from "tar-stream";
import { getArchive, makeFolders, putArchive, statPath } from "../engine/archives.ts";
import { abortable, ignore, onAbort, Scope } from "../util/waits.ts";
import type { Container } from "./container.ts";

/** A transfer may take any time, so long as it moves. */
const STALL_MS = 120_000;
/** Setting a timer costs more than passing a chunk on. */
const STALL_GRAIN_MS = 1000;

export async function upload(
  container: Container,
  folder: string,
  source: ArchiveSource,
  signal: AbortSignal | undefined,
): Promise<void> {
  const { engine, name } = container;
  const target = absolute(folder);
  using scope = new Scope(container.signal, signal);
  const blame = async (error: unknown): Promise<never> => {
    signal?.throwIfAborted();
    throw await container.explain(`unpack files into ${folder}`, error);
  };
  if (target !== "/" && !(await statPath(engine, name, target, scope.signal).catch(blame))) {
    await makeFolders(engine, name, { folders: [target], mode: 0o755 }, scope.signal).catch(blame);
  }
  const stalledSource = (): SlotpoolError =>
    new SlotpoolError("store_failed", `The files for ${folder} stopped arriving.`);
  const opening = source();
  const bytes = await abortable(opening, scope.abortAfter(STALL_MS, stalledSource).signal).catch(
    (error: unknown) => {
      opening.then((late) => late.destroy(), ignore);
      throw error;
    },
  );
  // A source that fails or stalls is the caller's trouble, and must not be put down to the sandbox.
  let sourceError: unknown;
  const fromSource = (error: unknown): unknown => {
    sourceError ??= error;
    return error;
  };
  const stopWatching = finished(bytes, { writable: false }, (error) => {
    if (error) scope.abort(fromSource(error));
  });
  // The engine holds the bytes up by pausing them.
  const stall = (): unknown =>
    bytes.isPaused() || bytes.readableEnded ? stalled() : fromSource(stalledSource());
  let movedAtMs = Number.NEGATIVE_INFINITY;
  const moved = (): void => {
    if (performance.now() - movedAtMs < STALL_GRAIN_MS) return;
    movedAtMs = performance.now();
    scope.abortAfter(STALL_MS, stall);
  };
  moved();
  bytes.pause().on("error", ignore).on("data", moved).on("resume", moved);
  try {
    await putArchive(engine, name, { folder: target, archive: bytes }, scope.signal);
  } catch (error) {
    if (sourceError !== undefined) throw sourceError;
    await blame(error);
  } finally {
    stopWatching();
    bytes.off("data", moved).off("resume", moved).destroy();
  }
}

export async function download(
  container: Container,
  path: string,
  signal: AbortSignal | undefined,
): Promise<Readable> {
  const target = absolute(path);
  const scope = new Scope(container.signal, signal);
  const blame = async (error: unknown): Promise<unknown> =>
    signal?.aborted ? signal.reason : await container.explain(`read ${path}`, error);
  let archive: Readable | undefined;
  try {
    archive = await openArchive(container, target, scope.signal);
    // The engine answers the same for a missing container as for a missing path.
    if (!archive) await container.check();
    scope.signal.throwIfAborted();
  } catch (error) {
    scope[Symbol.dispose]();
    archive?.destroy();
    throw await blame(error);
  }
  if (!archive) {
    scope[Symbol.dispose]();
    throw new SlotpoolError("not_found", `There is no ${path} in the sandbox.`);
  }
  return guarded(archive, scope, blame);
}

/** Ties a download to its scope, and gives whatever goes wrong with it a cause. */
function guarded(
  archive: Readable,
  scope: Scope,
  blame: (error: unknown) => Promise<unknown>,
): Readable {
  const chunks = archive.on("error", ignore)[Symbol.asyncIterator]();
  const guard = new Readable({
    read() {
      scope.abortAfter(STALL_MS, stalled);
      abortable(chunks.next(), scope.signal).then(
        ({ done, value }) => guard.push(done ? null : value),
        async (error) => guard.destroyed || guard.destroy((await blame(error)) as Error),
      );
    },
    destroy(error, done) {
      scope[Symbol.dispose]();
      archive.destroy();
      done(error);
    },
  });
  // Frees the engine even if nobody is reading.
  onAbort(scope.signal, () => archive.destroy());
  return guard;
}

async function openArchive(
  { engine, name }: Container,
  path: string,
  signal: AbortSignal,
): Promise<Readable | undefined> {
  const stat = await statPath(engine, name, path, signal);
  if (!stat) return undefined;
  const real = stat.linkTarget ? await statPath(engine, name, stat.linkTarget, signal) : stat;
  if (!real?.isFolder) return getArchive(engine, name, path, signal);
  const folder = stat.linkTarget ?? path;
  return withoutRoot(await getArchive(engine, name, `${folder.replace(/\/$/, "")}/.`, signal));
}

/** The engine names a folder's contents `./a`, after an entry for the folder itself. */
function withoutRoot(archive: Readable): Readable {
  const relative = (name: string): string => name.replace(/^\.?\/|^\.$/, "");
  const output = pack();
  const input = extract().on("entry", (header, body, next) => {
    const name = relative(header.name);
    if (name === "") return next();
    const { type, mode, uid, gid, size, mtime } = header;
    const linkname = type === "link" ? relative(header.linkname ?? "") : header.linkname;
    const renamed = { name, linkname, type, mode, uid, gid, size, mtime };
    body.on("error", ignore);
    if (output.destroyed) return;
    if (type === "file") body.pipe(output.entry(renamed, next).on("error", ignore));
    else output.entry(renamed, Buffer.alloc(0), next).on("error", ignore);
  });
  output.on("close", () => archive.destroy());
  pipeline(archive, input).then(
    () => output.finalize(),
    (error) => output.destroy(error),
  );
  return Readable.from(output, { objectMode: false });
}

function stalled(): Error {
  return new Error(`nothing moved for ${STALL_MS / 1000} s`);
}

function absolute(path: string): string {
  if (posix.isAbsolute(path) && !path.includes("\0")) return posix.resolve(path);
  throw new SlotpoolError("invalid_request", `"${path}" is not an absolute path in a sandbox.`);
}
