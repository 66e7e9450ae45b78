// Archives that are unpacked at a sandbox's root, each of which replaces whole folders in one call.
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { extract, type Header, type Pack, pack } from "tar-stream";

export interface Placement {
  /** Absolute. Whatever was at this path goes. */
  folder: string;
  mode: number;
  /** Tars of its contents. A later one is laid over an earlier one. */
  contents: (() => Promise<Readable>)[];
}

export type EntryHeader = Partial<Header> & { name: string };

/**
 * Unpacking a file over a folder removes that folder, and the other way round. So an empty file and
 * then a folder clear a path from outside, with no help from the sandbox's own programs.
 */
export function replacing(placements: readonly Placement[]): Readable {
  return archiveOf(async (output) => {
    for (const placement of placements) {
      output.entry({ name: placement.folder.slice(1), mode: 0 }, "");
      await addPlacement(output, placement);
    }
  });
}

/** As `replacing`, but what is in the folders stays. */
export function layingOver(placements: readonly Placement[]): Readable {
  return archiveOf(async (output) => {
    for (const placement of placements) await addPlacement(output, placement);
  });
}

/** A tar's contents, moved into an absolute folder. */
export function into(folder: string, open: () => Promise<Readable>): Readable {
  return archiveOf(async (output) => copyInto(folder, await open(), output));
}

export function textFiles(files: Readonly<Record<string, string>>, mode: number): Readable {
  return archiveOf(async (output) => {
    for (const [name, text] of Object.entries(files)) output.entry({ name, mode }, text);
  });
}

/** The stream fails with whatever `fill` throws. */
export function archiveOf(fill: (output: Pack) => Promise<void>): Readable {
  const output = pack();
  let failure: { error: unknown } | undefined;
  fill(output).then(
    () => output.finalize(),
    (error: Error) => {
      failure = { error };
      output.destroy(error);
    },
  );
  // Its reader may come later, and hears of a failure all the same.
  output.on("error", () => {});
  async function* chunks(): AsyncGenerator<unknown> {
    try {
      yield* output;
    } catch (error) {
      throw failure?.error ?? error;
    }
    if (failure) throw failure.error;
  }
  return Readable.from(chunks(), { objectMode: false }).on("close", () => output.destroy());
}

/** Copies each entry under the header that `rewrite` gives it, and leaves it out if there is none. */
export async function copyEntries(
  archive: Readable,
  output: Pack,
  rewrite: (header: EntryHeader) => EntryHeader | undefined,
): Promise<void> {
  const input = extract();
  let sourceError: unknown;
  archive.on("error", (error) => {
    sourceError = error;
    input.destroy(error);
  });
  archive.pipe(input);
  try {
    for await (const entry of input) {
      const { name, type, linkname, mode, uid, gid, size, mtime } = entry.header;
      const header = rewrite({ name, type, linkname, mode, uid, gid, size, mtime });
      if (header?.type === "file") {
        await pipeline(entry, output.entry(header));
      } else {
        if (header) output.entry({ ...header, size: 0 }, "").on("error", () => {});
        entry.resume();
      }
    }
  } catch (error) {
    throw sourceError ?? error;
  } finally {
    archive.destroy();
  }
}

async function addPlacement(output: Pack, { folder, mode, contents }: Placement): Promise<void> {
  output.entry({ name: folder.slice(1), type: "directory", mode });
  for (const open of contents) await copyInto(folder, await open(), output);
}

function copyInto(folder: string, archive: Readable, output: Pack): Promise<void> {
  const moved = (name: string): string => `${folder}/${name}`.replace(/^\/+/, "");
  return copyEntries(archive, output, (header) => ({
    ...header,
    name: moved(header.name),
    linkname: header.type === "link" ? moved(header.linkname ?? "") : header.linkname,
  }));
}
