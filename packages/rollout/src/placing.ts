// Archives that are unpacked at a sandbox's root, each of which replaces whole folders in one call.
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { extract, type Pack, pack } from "tar-stream";

export interface Placement {
  /** Absolute. Whatever was at this path goes. */
  folder: string;
  mode: number;
  /** Tars of its contents. A later one is laid over an earlier one. */
  contents: (() => Promise<Readable>)[];
}

/**
 * Unpacking a file over a folder removes that folder, and the other way round. So an empty file and
 * then a folder clear a path from outside, with no help from the sandbox's own programs.
 */
export function replacing(placements: readonly Placement[]): Readable {
  return archiveOf(async (output) => {
    for (const { folder, mode, contents } of placements) {
      const name = folder.slice(1);
      output.entry({ name, mode: 0 }, "");
      output.entry({ name, type: "directory", mode });
      for (const open of contents) await copyEntries(await open(), name, output);
    }
  });
}

/** A tar's contents, moved into an absolute folder. */
export function into(folder: string, open: () => Promise<Readable>): Readable {
  return archiveOf(async (output) => copyEntries(await open(), folder.slice(1), output));
}

export function textFiles(files: Readonly<Record<string, string>>, mode: number): Readable {
  return archiveOf(async (output) => {
    for (const [name, text] of Object.entries(files)) output.entry({ name, mode }, text);
  });
}

/** The stream fails with whatever `fill` throws. */
export function archiveOf(fill: (output: Pack) => Promise<void>): Readable {
  const output = pack();
  fill(output).then(
    () => output.finalize(),
    (error: Error) => output.destroy(error),
  );
  // Its reader may come later, and hears of a failure all the same.
  output.on("error", () => {});
  return Readable.from(output, { objectMode: false });
}

async function copyEntries(archive: Readable, prefix: string, output: Pack): Promise<void> {
  const input = extract();
  archive.on("error", (error) => input.destroy(error)).pipe(input);
  try {
    for await (const entry of input) {
      const { name, type, linkname, mode, uid, gid, size, mtime } = entry.header;
      const header = {
        ...{ type, mode, uid, gid, size, mtime },
        name: `${prefix}/${name}`,
        linkname: type === "link" ? `${prefix}/${linkname}` : linkname,
      };
      if (type === "file") {
        await pipeline(entry, output.entry(header));
      } else {
        output.entry(header, "").on("error", () => {});
        entry.resume();
      }
    }
  } finally {
    archive.destroy();
  }
}
