import { randomBytes } from "node:crypto";
import { existsSync } from "node:fs";
import { mkdir, open, readFile, rename } from "node:fs/promises";
import { join } from "node:path";
import { Id, messageOf, SlotGrant, SlotpoolError } from "@slotpool/protocol";
import { z } from "zod";
import { lockFolder } from "./lock.ts";
import { ignore } from "./util/waits.ts";

const JOURNAL_VERSION = 1;

const SlotRecord = z.object({
  slot: z.int().min(0),
  /** The highest that the slot has seen. */
  fence: z.int().min(0),
  /** Null once the lease with that fence has ended. */
  holding: z.object({ grant: SlotGrant, expiresAtMs: z.number() }).nullable(),
});
export type SlotRecord = z.infer<typeof SlotRecord>;

const Contents = z.object({
  version: z.literal(JOURNAL_VERSION),
  nodeId: Id,
  slots: z.array(SlotRecord),
});
type Contents = z.infer<typeof Contents>;

/** What a node must remember across restarts. Without a folder it is kept in memory alone. */
export class Journal {
  readonly nodeId: string;
  readonly slots: Map<number, SlotRecord>;
  readonly #disk: { file: string; unlock: () => void } | undefined;
  #lastWrite = Promise.resolve();
  #nextWrite: Promise<void> | undefined;

  private constructor(contents?: Contents, disk?: { file: string; unlock: () => void }) {
    this.nodeId = contents?.nodeId ?? `node-${randomBytes(6).toString("hex")}`;
    this.slots = new Map(contents?.slots.map((record) => [record.slot, record]));
    this.#disk = disk;
  }

  static async open(folder: string | undefined): Promise<Journal> {
    if (folder === undefined) return new Journal();
    let unlock = ignore;
    try {
      await mkdir(folder, { recursive: true });
      unlock = await lockFolder(folder);
      const file = join(folder, "journal.json");
      const journal = new Journal(await read(file), { file, unlock });
      await journal.save();
      return journal;
    } catch (error) {
      unlock();
      throw error instanceof SlotpoolError ? error : unwritable(folder, error);
    }
  }

  /** Returns once `slots`, as it is now, is on disk. Saves made during a write share the next. */
  save(): Promise<void> {
    if (this.#disk === undefined) return Promise.resolve();
    const { file } = this.#disk;
    if (this.#nextWrite === undefined) {
      this.#nextWrite = this.#lastWrite.then(() => {
        this.#nextWrite = undefined;
        const slots = [...this.slots.values()];
        return write(file, { version: JOURNAL_VERSION, nodeId: this.nodeId, slots });
      });
      this.#lastWrite = this.#nextWrite.catch(ignore);
    }
    return this.#nextWrite;
  }

  async close(): Promise<void> {
    await this.#lastWrite;
    this.#disk?.unlock();
  }
}

async function read(file: string): Promise<Contents | undefined> {
  if (!existsSync(file)) return undefined;
  const text = await readFile(file, "utf8");
  try {
    return Contents.parse(JSON.parse(text));
  } catch {
    throw new SlotpoolError(
      "invalid_config",
      `${file} is not a node's journal of version ${JOURNAL_VERSION}. If a newer slotpool wrote ` +
        "it, upgrade; otherwise move it away to start as a new node.",
    );
  }
}

async function write(file: string, contents: Contents): Promise<void> {
  try {
    const draft = await open(`${file}.new`, "w");
    try {
      await draft.writeFile(JSON.stringify(contents));
      await draft.datasync();
    } finally {
      await draft.close();
    }
    await rename(`${file}.new`, file);
  } catch (error) {
    throw unwritable(file, error);
  }
}

function unwritable(path: string, error: unknown): SlotpoolError {
  return new SlotpoolError(
    "store_failed",
    `The node cannot write to ${path}: ${messageOf(error)}. Check its permissions and free space.`,
  );
}
