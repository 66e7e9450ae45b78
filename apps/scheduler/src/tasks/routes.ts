import { createHash } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import {
  blobsOf,
  type ImportedTasks,
  SlotpoolError,
  TaskImport,
  TaskImportReply,
} from "@slotpool/protocol";
import { callerSignal, type Server } from "@slotpool/service";
import pLimit from "p-limit";
import { z } from "zod";
import type { BlobOwners } from "../access/blob-owners.ts";
import type { Core } from "../core.ts";
import { MIB, WaitMs } from "../routes/shapes.ts";
import type { Scope } from "../scope.ts";
import type { ImportRequest } from "./messages.ts";

/** Longer than any poll waits. An import that nobody has asked for since is given up. */
const ABANDONED_MS = 120_000;
const OWNERS_AT_ONCE = 16;

interface Job {
  outcome: Promise<ImportedTasks>;
  progress: string;
  expiry: NodeJS.Timeout;
}

export function taskRoutes(app: Server, core: Core, owners: BlobOwners): void {
  const jobs = new Map<string, Job>();

  const start = (id: string, request: ImportRequest, tenant: Scope): Job => {
    const abandoned = new AbortController();
    const work = async (): Promise<ImportedTasks> => {
      const imported = await core.importer.import(request, {
        signal: abandoned.signal,
        onProgress(text) {
          job.progress = text;
        },
      });
      const digests = new Set(imported.tasks.flatMap(blobsOf));
      const limit = pLimit(OWNERS_AT_ONCE);
      await Promise.all([...digests].map((digest) => limit(() => owners.add(tenant, digest))));
      return imported;
    };
    const expiry = setTimeout(() => {
      jobs.delete(id);
      abandoned.abort(new SlotpoolError("cancelled", "Nobody asked for the import any more."));
    }, ABANDONED_MS).unref();
    const job: Job = { outcome: work(), progress: "reading the tasks", expiry };
    job.outcome.catch(() => {});
    jobs.set(id, job);
    return job;
  };

  const forget = (id: string, job: Job): void => {
    clearTimeout(job.expiry);
    if (jobs.get(id) === job) jobs.delete(id);
  };

  app.post(
    "/v1/tasks/import",
    {
      bodyLimit: 4 * MIB,
      config: { roles: ["client"] },
      schema: {
        summary: "Make tasks of an uploaded archive, or of a dataset",
        querystring: z.object({ waitMs: WaitMs }),
        body: TaskImport,
        response: { 200: TaskImportReply },
      },
    },
    async ({ body, query, caller: { tenant } }, reply): Promise<TaskImportReply> => {
      const hungUp = callerSignal(reply);
      if ("archive" in body) await checkUploaded(core, owners, tenant, body.archive);
      const id = createHash("sha256")
        .update(JSON.stringify([tenant, body]))
        .digest("hex");
      const job = jobs.get(id) ?? start(id, body, tenant);
      job.expiry.refresh();
      const answered = new AbortController();
      const signal = AbortSignal.any([hungUp, answered.signal]);
      const timeUp = sleep(query.waitMs, undefined, { signal }).catch(() => undefined);
      try {
        const imported = await Promise.race([job.outcome, timeUp]);
        if (!imported) return { state: "working", progress: job.progress };
        forget(id, job);
        return { state: "done", ...imported };
      } catch (error) {
        forget(id, job);
        throw error;
      } finally {
        answered.abort();
      }
    },
  );
}

async function checkUploaded(
  { store }: Core,
  owners: BlobOwners,
  tenant: Scope,
  archive: string,
): Promise<void> {
  if ((await owners.owns(tenant, archive)) && (await store.blobs.touch(archive))) return;
  throw new SlotpoolError(
    "invalid_request",
    `The scheduler lacks the archive ${archive}. Upload it first, to /v1/blobs/${archive}.`,
  );
}
