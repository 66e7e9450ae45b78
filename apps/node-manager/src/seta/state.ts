import { existsSync } from "node:fs";
import { open, readFile, rename } from "node:fs/promises";
import { join } from "node:path";
import { messageOf, SlotGrant, SlotpoolError } from "@slotpool/protocol";
import { Membership } from "@slotpool/service";
import { z } from "zod";

const STATE_VERSION = 1;

const SessionRecord = z.object({
  sessionId: z.string(),
  taskName: z.string(),
  startedAtMs: z.number(),
  grant: SlotGrant,
});
export type SessionRecord = z.infer<typeof SessionRecord>;

const Contents = z.object({
  version: z.literal(STATE_VERSION),
  activeDataset: z.string().nullable(),
  /** What a scheduler's nodes.yaml last said of this node. */
  listed: Membership.pick({ url: true, slots: true }).nullable(),
  sessions: z.array(SessionRecord),
});
type Contents = z.infer<typeof Contents>;

const NOTHING: Contents = { version: 1, activeDataset: null, listed: null, sessions: [] };

/** What SETA's routes remember across restarts. Without a folder it is kept in memory alone. */
export class State {
  #lastWrite = Promise.resolve();
  #nextWrite: Promise<void> | undefined;

  private constructor(
    private readonly file: string | undefined,
    public contents: Readonly<Contents>,
  ) {}

  static async open(folder: string | undefined): Promise<State> {
    const file = folder && join(folder, "seta.json");
    if (!file || !existsSync(file)) return new State(file, NOTHING);
    try {
      return new State(file, Contents.parse(JSON.parse(await readFile(file, "utf8"))));
    } catch {
      throw new SlotpoolError(
        "invalid_config",
        `${file} is not a node's record of SETA sessions of version ${STATE_VERSION}. If a newer ` +
          "slotpool wrote it, upgrade; otherwise move it away, which forgets those sessions.",
      );
    }
  }

  /** Takes effect at once, and returns once on disk. Changes made during a write share the next. */
  update(changes: Partial<Omit<Contents, "version">>): Promise<void> {
    this.contents = { ...this.contents, ...changes };
    const { file } = this;
    if (!file) return Promise.resolve();
    if (this.#nextWrite === undefined) {
      this.#nextWrite = this.#lastWrite.then(() => {
        this.#nextWrite = undefined;
        return write(file, this.contents);
      });
      this.#lastWrite = this.#nextWrite.catch(() => {});
    }
    return this.#nextWrite;
  }

  settled(): Promise<void> {
    return this.#lastWrite;
  }
}

async function write(file: string, contents: Contents): Promise<void> {
  try {
    await using draft = await open(`${file}.new`, "w");
    await draft.writeFile(JSON.stringify(contents));
    await draft.datasync();
    await rename(`${file}.new`, file);
  } catch (error) {
    throw new SlotpoolError(
      "store_failed",
      `The node cannot write to ${file}: ${messageOf(error)}. Check its permissions and free space.`,
    );
  }
}
