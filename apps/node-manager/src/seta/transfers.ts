import { createReadStream, createWriteStream } from "node:fs";
import { mkdtemp, open, rm } from "node:fs/promises";
import { tmpdir } from "node:os";
import { join, posix } from "node:path";
import type { Readable } from "node:stream";
import { finished, pipeline } from "node:stream/promises";
import { createGunzip, createGzip } from "node:zlib";
import multipart from "@fastify/multipart";
import { messageOf, type Sandbox } from "@slotpool/protocol";
import { HttpError, missing } from "@slotpool/service";
import type { FastifyInstance, FastifyRequest } from "fastify";
import pLimit from "p-limit";
import { forDownload, forUpload, repack } from "./archives.ts";
import type { Sessions } from "./sessions.ts";

const TRANSFER_TIMEOUT_MS = 60_000;
const MAX_TRANSFERS = 16;
const MAX_WAITING = 4096;
const FORM_LIMITS = { fileSize: 1024 * 1024 * 1024, fieldSize: 8192, parts: 32 };
const FORM_FIELDS = ["session_id", "target_path", "content_tar"];

/**
 * `/upload` and `/download`. Each archive passes through a temporary file, so that it is known to
 * be whole before any of it is passed on.
 */
export async function transferRoutes(routes: FastifyInstance, sessions: Sessions): Promise<void> {
  await routes.register(multipart, { limits: FORM_LIMITS });
  const turns = pLimit(MAX_TRANSFERS);
  const inTurn = <T>(transfer: (file: string, signal: AbortSignal) => Promise<T>): Promise<T> => {
    if (turns.pendingCount >= MAX_WAITING) {
      throw new HttpError(429, `${MAX_WAITING} transfers are waiting. Ask again later.`);
    }
    return turns(async () => {
      const folder = await mkdtemp(join(tmpdir(), "slotpool-transfer-"));
      const signal = AbortSignal.timeout(TRANSFER_TIMEOUT_MS);
      return transfer(join(folder, "archive"), signal).finally(() =>
        rm(folder, { recursive: true }),
      );
    });
  };

  routes.post("/upload", (request) =>
    inTurn(async (file, signal) => {
      const { sessionId, targetPath } = await receiveForm(request, file, signal);
      const { sandbox } = sessions.find(sessionId);
      return upload(sandbox, targetPath, file, signal).then(
        () => ({ success: true, logs: "" }),
        (error) => ({ success: false, logs: `Cannot upload the archive: ${why(error, signal)}` }),
      );
    }),
  );

  routes.get<{ Params: { sessionId: string }; Querystring: { source_path?: string | string[] } }>(
    "/download/:sessionId",
    async ({ params, query }, reply) => {
      const { sandbox } = sessions.find(params.sessionId);
      const path = [query.source_path].flat().at(-1) ?? "/logs/verifier";
      const archive = await inTurn((file, signal) =>
        download(sandbox, path, file, signal).catch((error: unknown) => {
          throw new HttpError(500, `Cannot download ${path}: ${why(error, signal)}`);
        }),
      );
      return reply
        .type("application/octet-stream")
        .header("content-disposition", "attachment; filename=download.tar.gz")
        .send(archive);
    },
  );
}

/** Saves the form's archive as `file`. The fields may come in any order. */
async function receiveForm(
  request: FastifyRequest,
  file: string,
  signal: AbortSignal,
): Promise<{ sessionId: string; targetPath: string }> {
  const fields = new Map<string, string>();
  const hangUp = (): void => void request.raw.destroy();
  signal.addEventListener("abort", hangUp);
  try {
    for await (const part of request.isMultipart() ? request.parts() : []) {
      const isArchive = part.fieldname === "content_tar";
      if (part.type === "field") {
        if (!isArchive) fields.set(part.fieldname, String(part.value));
      } else if (isArchive) {
        await pipeline(part.file, createWriteStream(file), { signal });
        fields.set(part.fieldname, file);
      } else part.file.resume();
    }
  } catch (error) {
    throw formRefusal(error as Error, signal);
  } finally {
    signal.removeEventListener("abort", hangUp);
  }
  const absent = FORM_FIELDS.filter((name) => !fields.get(name));
  if (absent.length > 0) {
    throw new HttpError(
      422,
      absent.map((name) => missing(["body", name])),
    );
  }
  return { sessionId: fields.get("session_id") ?? "", targetPath: fields.get("target_path") ?? "" };
}

/** Whatever the node's own disk did not cause is the form's fault. */
function formRefusal(
  error: Error & { syscall?: string; statusCode?: number },
  signal: AbortSignal,
): Error {
  if (error.syscall) return error;
  if (error.statusCode !== 413)
    return new HttpError(400, `Cannot read the form: ${why(error, signal)}.`);
  const { fileSize, parts } = FORM_LIMITS;
  return new HttpError(
    413,
    `The form is over the limit of ${parts} parts, or ${fileSize} bytes in one.`,
  );
}

async function upload(
  sandbox: Sandbox,
  path: string,
  file: string,
  signal: AbortSignal,
): Promise<void> {
  const tar = (): Readable => {
    const unzipped = createGunzip();
    // Its failure reaches whoever reads `unzipped`.
    pipeline(createReadStream(file), unzipped).catch(() => {});
    return repack(unzipped, forUpload());
  };
  // A first pass finds any fault in the archive, so that a refused one changes nothing.
  await finished(tar().resume(), { signal });
  await sandbox.upload(posix.resolve("/", path), async () => tar(), signal);
}

/** The stream outlasts the file's name. */
async function download(
  sandbox: Sandbox,
  path: string,
  file: string,
  signal: AbortSignal,
): Promise<Readable> {
  const files = repack(await sandbox.download(posix.resolve("/", path), signal), forDownload());
  await pipeline(files, createGzip({ level: 1 }), createWriteStream(file), { signal });
  return (await open(file)).createReadStream();
}

function why(error: unknown, signal: AbortSignal): string {
  return signal.aborted ? `it took over ${TRANSFER_TIMEOUT_MS / 1000} s` : messageOf(error);
}
