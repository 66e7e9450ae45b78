import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import { connectRedis, describeRedis, POOL_KEY } from "@slotpool/store";
import type { Redis } from "ioredis";
import { Batcher } from "./batcher.ts";
import { type ArgsOf, type ReplyOf, SCRIPTS, type Script, type ScriptName } from "./scripts.ts";

const COMMAND_TIMEOUT_MS = 5000;
/** Most rebuilds are quicker, and then a caller that never retries sees no error. */
const REBUILD_WAIT_MS = 2000;

type ScriptCommands = Record<
  string,
  ((poolKey: string, storeId: string, calls: string[]) => Promise<string>) | undefined
>;

/** The pool's state in Redis, reached through its Lua scripts alone. */
export class Database {
  /** Called when a script finds Redis empty or stale. Resolves after a try at rebuilding it. */
  onLoss: (() => Promise<void>) | undefined;
  onLeaseEnds: ((script: string, cause: string, count: number) => void) | undefined;
  /** Once set, every script refuses a Redis whose pool has another store. */
  store: { id: string; address: string } | undefined;
  private readonly batchers = new Map<ScriptName, Batcher<unknown, unknown>>();

  private constructor(
    readonly redis: Redis,
    /** Fit for messages: it holds no password. */
    readonly address: string,
  ) {}

  static async connect(url: string): Promise<Database> {
    // A command fails at once in an outage, and is never sent later behind its caller's back.
    const redis = await connectRedis(url, {
      enableOfflineQueue: false,
      autoResendUnfulfilledCommands: false,
      maxRetriesPerRequest: 0,
      commandTimeout: COMMAND_TIMEOUT_MS,
    });
    return new Database(redis, describeRedis(url));
  }

  run<Name extends ScriptName>(name: Name, args: ArgsOf<Name>): Promise<ReplyOf<Name>> {
    return this.runScript(name, SCRIPTS[name] as Script<unknown, ReplyOf<Name>>, args);
  }

  /** Makes the calls in order, in one run of the script. */
  runEach<Name extends ScriptName>(name: Name, calls: ArgsOf<Name>[]): Promise<ReplyOf<Name>[]> {
    return this.send(name, SCRIPTS[name] as Script<unknown, ReplyOf<Name>>, calls);
  }

  /** As `run`, but with the other such calls of this turn of the event loop, and so out of order. */
  runSoon<Name extends ScriptName>(name: Name, args: ArgsOf<Name>): Promise<ReplyOf<Name>> {
    let batcher = this.batchers.get(name);
    if (!batcher) {
      batcher = new Batcher((calls) => this.runEach(name, calls as ArgsOf<Name>[]));
      this.batchers.set(name, batcher);
    }
    return batcher.add(args) as Promise<ReplyOf<Name>>;
  }

  /** `name` must be the script's alone. */
  async runScript<Args, Reply>(
    name: string,
    script: Script<Args, Reply>,
    args: Args,
  ): Promise<Reply> {
    return (await this.send(name, script, [args]))[0] as Reply;
  }

  private async send<Args, Reply>(
    name: string,
    script: Script<Args, Reply>,
    calls: Args[],
  ): Promise<Reply[]> {
    if (calls.length === 0) return [];
    const commands = this.redis as unknown as ScriptCommands;
    if (!commands[name]) this.redis.defineCommand(name, { numberOfKeys: 1, lua: script.source });
    const texts = calls.map(encode);
    const send = async (): Promise<string> =>
      (await commands[name]?.(POOL_KEY, this.store?.id ?? "", texts)) ?? "";
    const reply = await send()
      .catch(async (error: unknown) => {
        const rebuilt = messageOf(error).startsWith("EPOCH") && this.onLoss?.();
        // A script that is part of the rebuild cannot wait for it.
        if (!rebuilt || script.needs !== "open") throw error;
        await Promise.race([rebuilt, sleep(REBUILD_WAIT_MS, undefined, { ref: false })]);
        return send();
      })
      .catch((error: unknown) => {
        throw this.explain(name, messageOf(error));
      });
    const replies = JSON.parse(reply) as unknown[];
    for (const [cause, count] of Object.entries(replies.pop() as Record<string, number>)) {
      this.onLeaseEnds?.(name, cause, count);
    }
    return replies.map((each) => script.reply.parse(each));
  }

  /** Evicting one record would break the counts that others rely on. */
  async checkEvictionPolicy(): Promise<void> {
    // INFO, because hosted services often turn CONFIG off.
    const info = await this.redis.info("memory").catch((error: unknown) => {
      throw this.explain("info", messageOf(error));
    });
    const policy = /^maxmemory_policy:(\S+)/m.exec(info)?.[1] ?? "noeviction";
    if (policy !== "noeviction") {
      throw new SlotpoolError(
        "invalid_config",
        `Redis at ${this.address} may drop the pool's records: its maxmemory-policy is ${policy}. ` +
          "Set it to noeviction.",
      );
    }
  }

  /** Takes the message alone: ioredis's errors carry the arguments, a run's secrets among them. */
  private explain(command: string, reason: string): Error {
    const format = /^FORMAT (\S+)/.exec(reason)?.[1];
    if (format) {
      return new SlotpoolError(
        "invalid_config",
        `Redis at ${this.address} holds a pool in format ${format}, which this slotpool does not ` +
          "read. Upgrade slotpool, or give it another Redis database.",
      );
    }
    if (reason.startsWith("STORE")) {
      return new SlotpoolError(
        // Later than at the start, callers must wait and keep their results.
        command === "beginEpoch" ? "invalid_config" : "store_failed",
        `The pool in Redis at ${this.address} keeps its runs in another store than ` +
          `${this.store?.address}. Give every scheduler the same --store (or --data-dir), or give ` +
          "this one another Redis database. To move a store, copy all of it. To start on an empty " +
          "one, stop the pool's schedulers and flush that database.",
      );
    }
    if (reason.startsWith("EPOCH")) {
      return new SlotpoolError(
        "scheduler_unreachable",
        `Redis at ${this.address} came back empty or stale, and the pool is being rebuilt from ` +
          "the store. If this lasts, the scheduler's log says why.",
      );
    }
    if (/^(ERR|WRONGTYPE) /.test(reason) && !/OOM|READONLY|MISCONF/.test(reason)) {
      return new Error(`Redis refused ${command}: ${reason}`);
    }
    const detail = this.redis.status === "ready" ? reason : "the connection is down";
    return new SlotpoolError(
      "scheduler_unreachable",
      `The scheduler cannot use Redis at ${this.address} (${detail}).`,
    );
  }
}

function encode(args: unknown): string {
  const json = JSON.stringify(args);
  return json.includes("\\ud") ? JSON.stringify(args, wellFormed) : json;
}

/** Lua's JSON parser rejects half of a surrogate pair, which a cut string may end in. */
function wellFormed(_key: string, value: unknown): unknown {
  return typeof value === "string" ? value.replace(/\p{Surrogate}/gu, "\ufffd") : value;
}
