import { posix } from "node:path";
import { Readable } from "node:stream";
import { text } from "node:stream/consumers";
import { pipeline } from "node:stream/promises";
import { extract, type Pack, pack } from "tar-stream";

const MAX_DOCKERFILE_BYTES = 1024 * 1024;

/** A context that holds only a Dockerfile. */
export function contextOf(dockerfile: string): Readable {
  const archive = pack();
  archive.entry({ name: "Dockerfile" }, dockerfile);
  archive.finalize();
  return Readable.from(archive, { objectMode: false });
}

/** The context as it is, but for the text of its Dockerfile. Destroying the result destroys it. */
export function withDockerfile(
  context: Readable,
  path: string,
  rewrite: (dockerfile: string) => string,
): Readable {
  const [entries, archive] = [extract(), pack()];
  const copy = async (): Promise<void> => {
    for await (const entry of entries) {
      const { header } = entry;
      const isDockerfile =
        header.type === "file" &&
        posix.resolve("/", header.name) === posix.resolve("/", path) &&
        (header.size ?? 0) <= MAX_DOCKERFILE_BYTES;
      if (isDockerfile)
        archive.entry({ ...header, pax: undefined } as Head, rewrite(await text(entry)));
      else await pipeline(entry, archive.entry(header));
    }
    archive.finalize();
  };
  Promise.all([pipeline(context, entries), copy()]).catch((error) => archive.destroy(error));
  return Readable.from(archive, { objectMode: false }).once("close", () => context.destroy());
}

type Head = Parameters<Pack["entry"]>[0];
