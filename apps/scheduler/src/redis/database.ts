import { setTimeout as sleep } from "node:timers/promises";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import { connectRedis, describeRedis, POOL_KEY } from "@slotpool/store";
import type { Redis } from "ioredis";
import { BOUNDS } from "../bounds.ts";
import { type ArgsOf, type ReplyOf, SCRIPTS, type Script, type ScriptName } from "./scripts.ts";

const COMMAND_TIMEOUT_MS = 5000;
/** Most rebuilds are quicker, and then a caller that never retries sees no error. */
const REBUILD_WAIT_MS = 2000;

type ScriptCommands = Record<
  string,
  ((poolKey: string, args: string) => Promise<string>) | undefined
>;

/** The pool's state in Redis, reached through its Lua scripts alone. */
export class Database {
  /** Called when a script finds Redis empty or stale. Resolves after a try at rebuilding it. */
  onLoss: (() => Promise<void>) | undefined;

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

  /** `name` must be the script's alone. */
  async runScript<Args, Reply>(
    name: string,
    script: Script<Args, Reply>,
    args: Args,
  ): Promise<Reply> {
    const commands = this.redis as unknown as ScriptCommands;
    if (!commands[name]) this.redis.defineCommand(name, { numberOfKeys: 1, lua: script.source });
    const json = JSON.stringify({ ...args, bounds: BOUNDS }, wellFormed);
    const send = async (): Promise<string> => (await commands[name]?.(POOL_KEY, json)) ?? "";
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
    return script.reply.parse(JSON.parse(reply));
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

/** Lua's JSON parser rejects half of a surrogate pair, which a cut string may end in. */
function wellFormed(_key: string, value: unknown): unknown {
  return typeof value === "string" ? value.replace(/\p{Surrogate}/gu, "\ufffd") : value;
}
