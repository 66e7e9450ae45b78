// Makes a tar from the agent's sandbox safe to unpack beside the tests.
import type { Readable } from "node:stream";
import { SlotpoolError } from "@slotpool/protocol";
import { archiveOf, copyEntries, type EntryHeader } from "../placing.ts";

export interface ArtifactLimits {
  bytes: number;
  entries: number;
}

const LIMITS: ArtifactLimits = { bytes: 1024 ** 3, entries: 100_000 };
export const MAX_PATH_BYTES = 1024;

/** What the artifacts of one sandbox may hold together. */
export class Allowance {
  #bytes = 0;
  #entries = 0;

  constructor(private readonly limits: ArtifactLimits = LIMITS) {}

  spend(bytes: number): void {
    this.#bytes += bytes;
    if (this.#bytes <= this.limits.bytes && ++this.#entries <= this.limits.entries) return;
    throw new SlotpoolError(
      "sandbox_unusable",
      `the artifacts are over the limit of ${this.limits.bytes} bytes or ${this.limits.entries} entries`,
    );
  }
}

/** Keeps files, folders and the links that stay among them. Set-id bits are cleared. */
export function confined(
  archive: Readable,
  allowance: Allowance,
  isExcluded: (header: EntryHeader) => boolean = () => false,
): Readable {
  const types = new Map<string, EntryHeader["type"]>();

  const isSafe = ({ name, type, linkname }: EntryHeader): boolean => {
    const parts = name.split("/");
    if (parts.some((part) => /^\.{0,2}$/.test(part)) || types.has(name)) return false;
    // So nothing is written through a link, and a link's leading `..` climb real folders.
    if (parts.length > 1 && types.get(parts.slice(0, -1).join("/")) !== "directory") return false;
    if (type === "link") return types.get(linkname ?? "") === "file";
    if (type === "symlink") return staysWithin(linkname ?? "", parts.length - 1);
    return type === "file" || type === "directory";
  };

  return archiveOf((output) =>
    copyEntries(archive, output, (found) => {
      const header = { ...found, name: found.name.replace(/\/$/, "") };
      if (Buffer.byteLength(header.name) > MAX_PATH_BYTES || isExcluded(header)) return;
      allowance.spend(header.size ?? 0);
      if (!isSafe(header)) return;
      types.set(header.name, header.type);
      return { ...header, mode: (header.mode ?? 0) & 0o777 };
    }),
  );
}

/** A `..` after a name is refused: that name may be a link to the top, and then it leads out. */
function staysWithin(target: string, depth: number): boolean {
  if (target === "" || target.startsWith("/")) return false;
  const parts = target.split("/").filter((part) => part !== "" && part !== ".");
  const climbs = parts.lastIndexOf("..") + 1;
  return climbs <= depth && parts.slice(0, climbs).every((part) => part === "..");
}
