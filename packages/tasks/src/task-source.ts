import {
  type BlobSink,
  type Digest,
  type ImageSpec,
  parseTemplate,
  type Resources,
  TASK_FORMAT_VERSION,
  Task,
  type Verifier,
} from "@slotpool/protocol";
import { check } from "./config-file.ts";
import { type Entry, tarOf } from "./pack/tar.ts";
import { asRefusal, invalid } from "./refusals.ts";

/** A task that has been read and checked, with its files still on disk. */
export interface TaskSource {
  name: string;
  path: string;
  resources: Resources;
  hasSolution: boolean;
  /** The `${NAME}` templates in its env tables. */
  variables: { name: string; hasFallback: boolean }[];
  warnings: string[];
  /** Stores the task's files. Throws `invalid_task` or `unsupported_task` over a file's content. */
  pack(blobs: BlobSink): Promise<Task>;
}

/** Lists an archive's entries, when the task is packed. */
export type Files = () => Entry[];

type Unpacked<Packed, Key extends string> =
  Packed extends Record<Key, Digest> ? Omit<Packed, Key> & Record<Key, Files> : Packed;

export type DraftImage = Unpacked<ImageSpec, "context">;

/** What each format is read into: a `Task` with files in place of digests. */
export interface Draft extends Omit<Task, "version" | "image" | "setup" | "verifier" | "solution"> {
  image: DraftImage;
  setup: { files?: Files; script?: string };
  verifier: Unpacked<Verifier, "files">;
  solution: Unpacked<Task["solution"], "files">;
  warnings: string[];
}

export function taskSource(path: string, draft: Draft): TaskSource {
  const { name, resources, solution, warnings } = draft;
  // The name becomes a folder among a run's outputs.
  if (!/^[^/\\\p{Cc}]+$/u.test(name) || /^\.\.?$/.test(name) || Buffer.byteLength(name) > 200) {
    throw invalid(
      path,
      `${JSON.stringify(name)} cannot name a task. Use one line of at most 200 bytes, with no slash.`,
    );
  }
  return {
    name,
    path,
    resources,
    hasSolution: solution !== null,
    variables: variablesOf(draft),
    warnings,
    pack: (blobs) => pack(path, draft, blobs),
  };
}

function variablesOf({ sandbox, verifier, solution }: Draft): TaskSource["variables"] {
  const tables = [sandbox.env, "env" in verifier ? verifier.env : undefined, solution?.env];
  const fallbacks = new Map<string, boolean>();
  for (const value of tables.flatMap((table) => Object.values(table ?? {}))) {
    const template = parseTemplate(value);
    if (template && fallbacks.get(template.name) !== false) {
      fallbacks.set(template.name, template.fallback !== undefined);
    }
  }
  return [...fallbacks].map(([name, hasFallback]) => ({ name, hasFallback }));
}

async function pack(path: string, draft: Draft, blobs: BlobSink): Promise<Task> {
  // A sink may wrap its input's error, but a fault in the task must not pass for the store's.
  let readError: unknown;
  async function* read(files: Files): AsyncGenerator<Uint8Array> {
    try {
      yield* tarOf(files());
    } catch (error) {
      readError = asRefusal(error, path);
      throw readError;
    }
  }
  const put = (files: Files): Promise<Digest> =>
    blobs.put(read(files)).catch((error: unknown) => {
      throw readError ?? error;
    });

  const { image, setup, verifier, solution } = draft;
  const task = {
    ...draft,
    version: TASK_FORMAT_VERSION,
    image: image.kind === "build" ? { ...image, context: await put(image.context) } : image,
    setup: { ...setup, files: setup.files && (await put(setup.files)) },
    verifier: "files" in verifier ? { ...verifier, files: await put(verifier.files) } : verifier,
    solution: solution && { ...solution, files: await put(solution.files) },
  };
  return check(Task, task, path);
}
