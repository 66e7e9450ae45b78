import { POOL_KEY } from "@slotpool/store";
import { PoolReader } from "../../apps/scheduler/src/pool-reader.ts";
import { Database } from "../../apps/scheduler/src/redis/database.ts";
import {
  type ArgsOf,
  type ReplyOf,
  SCRIPTS,
  type Script,
  type ScriptName,
} from "../../apps/scheduler/src/redis/scripts.ts";
import dump from "./dump.lua?raw";

export { BOUNDS } from "../../apps/scheduler/src/bounds.ts";
export { encodeDemand, grantOf } from "../../apps/scheduler/src/plan/demand.ts";
export type { ArgsOf, ReplyOf, ScriptName };

export type Fields = Record<string, string>;
/** Every key, by its name without the pool's prefix. dump.lua says how each type reads. */
export type Records = Record<string, Fields>;
export type Backup = [name: string, ttlMs: number, value: Buffer][];

const READ_TIME = 'redis.call("TIME")';
const START_US = Date.UTC(2030, 0) * 1000;

/**
 * The scheduler's scripts on a real Redis. They are told the time rather than asking for it, which
 * is their only change: hours pass at once, and a seed gives the same slots and fences again.
 */
export class Subject {
  private nowUs = START_US;
  private readonly scripts = new Map<ScriptName, Script<unknown, unknown>>();

  private constructor(
    private readonly database: Database,
    private readonly dumpSha: string,
  ) {}

  static async connect(url: string): Promise<Subject> {
    const database = await Database.connect(url);
    return new Subject(database, String(await database.redis.script("LOAD", dump)));
  }

  get nowMs(): number {
    return Math.floor(this.nowUs / 1000);
  }

  passTime(ms: number): void {
    this.nowUs += ms * 1000;
  }

  run<Name extends ScriptName>(name: Name, args: ArgsOf<Name>): Promise<ReplyOf<Name>> {
    this.nowUs += 1;
    const time = [Math.floor(this.nowUs / 1e6), this.nowUs % 1e6];
    const reply = this.database.runScript(`timed-${name}`, this.timed(name), { ...args, time });
    return reply as Promise<ReplyOf<Name>>;
  }

  async read(): Promise<Records> {
    return JSON.parse(String(await this.database.redis.evalsha(this.dumpSha, 0, POOL_KEY)));
  }

  /** In one write, since waking Redis costs more than most scripts do. */
  runAndRead<Name extends ScriptName>(
    name: Name,
    args: ArgsOf<Name>,
  ): Promise<[ReplyOf<Name>, Records]> {
    const { stream } = this.database.redis;
    stream.cork();
    const both = Promise.all([this.run(name, args), this.read()]);
    stream.uncork();
    return both;
  }

  /** What a scheduler plans from. It keeps nodes between reads. */
  newReader(): PoolReader {
    return new PoolReader(this.database);
  }

  async reset(): Promise<void> {
    this.nowUs = START_US;
    await this.wipe();
  }

  async wipe(): Promise<void> {
    await this.database.redis.flushdb();
  }

  async backUp(): Promise<Backup> {
    const { redis } = this.database;
    const names = await redis.keys("*");
    return Promise.all(
      names.map(async (name) => {
        const [ttlMs, value] = await Promise.all([redis.pttl(name), redis.dumpBuffer(name)]);
        return [name, Math.max(ttlMs, 0), value];
      }),
    );
  }

  /** As on a replica that lagged and was promoted: old records, made under another replication id. */
  async restore(backup: Backup): Promise<void> {
    const { redis } = this.database;
    await Promise.all([
      this.wipe(),
      ...backup.map((entry) => redis.restore(...entry)),
      redis.hset(POOL_KEY, "replicationId", "0"),
    ]);
  }

  close(): void {
    this.database.redis.disconnect();
  }

  private timed(name: ScriptName): Script<unknown, unknown> {
    const known = this.scripts.get(name);
    if (known) return known;
    const script: Script<unknown, unknown> = SCRIPTS[name];
    const parts = script.source.split(READ_TIME);
    if (parts.length !== 2) throw new Error(`${name} must have ${READ_TIME} exactly once.`);
    const timed = { ...script, source: parts.join("args.time") };
    this.scripts.set(name, timed);
    return timed;
  }
}
