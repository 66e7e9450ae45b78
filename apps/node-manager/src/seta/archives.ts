import { posix } from "node:path";
import { Readable } from "node:stream";
import { pipeline } from "node:stream/promises";
import { extract, type Header, pack } from "tar-stream";

const BOUNDS = { bytes: 1024 * 1024 * 1024, entries: 200_000 };
const MAX_NAME_CHARS = 4096;

/** The header under which an entry is kept, or undefined to leave it out. It serves one archive. */
type Rule = (header: Header) => Header | undefined;

/** For a sandbox, as `docker cp` leaves it: owned by root, with the target folder itself untouched. */
export function forUpload(): Rule {
  const symlinks = new Set<string>();
  const notBehindLink = (path: string): string => {
    for (let end = path.indexOf("/"); end !== -1; end = path.indexOf("/", end + 1)) {
      if (symlinks.has(path.slice(0, end))) throw leadsOut(path);
    }
    return path;
  };
  return (header) => {
    const { type } = header;
    const name = notBehindLink(inside(header.name));
    if (name === ".") return undefined;
    if (!["file", "directory", "symlink", "link"].includes(type)) {
      throw new Error(`${JSON.stringify(name)} is no file, folder or link`);
    }
    const twin = type === "link" ? notBehindLink(inside(header.linkname ?? "")) : undefined;
    // A hard link to a symbolic link is another symbolic link.
    if (type === "symlink" || (twin !== undefined && symlinks.has(twin))) symlinks.add(name);
    const linkname = twin ?? header.linkname;
    return { ...header, name, linkname, uid: 0, gid: 0, uname: "root", gname: "root" };
  };
}

/** Files only: a symbolic link would lead out of wherever the client unpacks it. */
export function forDownload(): Rule {
  const files = new Set<string>();
  return (header) => {
    const twin = header.type === "link" ? posix.normalize(header.linkname ?? "") : undefined;
    if (twin === undefined ? header.type !== "file" : !files.has(twin)) return undefined;
    const name = inside(header.name);
    files.add(name);
    return { ...header, name, linkname: twin ?? header.linkname, mode: header.mode & 0o777 };
  };
}

/** One tar made from another. It fails once the source has gone over the bounds. */
export function repack(source: Readable, rule: Rule, bounds = BOUNDS): Readable {
  const output = pack();
  const input = extract();
  const tooLarge = (): Error => new Error(`it is over ${bounds.bytes} bytes when unpacked`);
  let entries = 0;
  const copy = async (): Promise<void> => {
    for await (const entry of input) {
      entries += 1;
      if (entries > bounds.entries) throw new Error(`it has over ${bounds.entries} entries`);
      if (entry.header.size > bounds.bytes) throw tooLarge();
      const kept = rule(entry.header);
      // Extended headers would bring back the name and owner that the rule replaced.
      const header = kept && { ...kept, pax: null };
      if (header?.type === "file") await pipeline(entry, output.entry(header));
      else {
        if (header) output.entry(header, Buffer.alloc(0)).on("error", () => {});
        entry.resume();
      }
    }
  };
  async function* bounded(chunks: AsyncIterable<Buffer>): AsyncGenerator<Buffer> {
    let bytes = 0;
    for await (const chunk of chunks) {
      bytes += chunk.length;
      if (bytes > bounds.bytes) throw tooLarge();
      yield chunk;
    }
  }
  Promise.all([pipeline(source, bounded, input), copy()]).then(
    () => output.finalize(),
    (error) => output.destroy(error),
  );
  // The pipeline destroys the source with an error, and by then no longer listens for it.
  source.on("error", () => {});
  output.on("error", () => {}).on("close", () => source.destroy());
  return Readable.from(output, { objectMode: false });
}

function inside(name: string): string {
  if (name.length > MAX_NAME_CHARS)
    throw new Error(`it has a name over ${MAX_NAME_CHARS} characters`);
  if (posix.isAbsolute(name) || name.split("/").includes("..")) throw leadsOut(name);
  return posix.normalize(name).replace(/\/$/, "");
}

const leadsOut = (name: string): Error =>
  new Error(`${JSON.stringify(name)} leads out of its folder`);
