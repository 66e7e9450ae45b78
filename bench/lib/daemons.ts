// A pool's daemons, each a process of its own on a free loopback port, started as users start them.
import { join } from "node:path";
import { SchedulerClient } from "@slotpool/client";
import { apiKeyFrom } from "@slotpool/protocol";
import { type Child, freePort, listening, startChild, startSlotpool } from "./processes.ts";
import type { Context } from "./row.ts";

/** The development key, which the daemons use since they inherit no other. */
export const API_KEY = apiKeyFrom({});

export interface Server extends Child {
  url: string;
}

export async function startRedis(context: Context): Promise<Server> {
  const port = await freePort();
  const settings = ["--bind", "127.0.0.1", "--port", String(port), "--save", ""];
  const child = startChild(context, `redis-${port}`, ["redis-server", ...settings]);
  await listening(child, port);
  return { ...child, url: `redis://127.0.0.1:${port}` };
}

/** Starts `slotpool scheduler` or `slotpool node`, with an empty data folder. */
export async function startServer(
  context: Context,
  command: "scheduler" | "node",
  flags: readonly string[],
): Promise<Server> {
  const port = await freePort();
  const name = `${command}-${port}`;
  const place = ["--listen", `127.0.0.1:${port}`, "--data-dir", join(context.folder, name)];
  const child = startSlotpool(context, name, [command, ...place, ...flags]);
  await listening(child, port);
  return { ...child, url: `http://127.0.0.1:${port}` };
}

export interface ControlPlane {
  redis: Server;
  scheduler: Server;
  client: SchedulerClient;
}

/** A new Redis, and a scheduler on it. */
export async function startControlPlane(
  context: Context,
  schedulerFlags: readonly string[] = [],
): Promise<ControlPlane> {
  const redis = await startRedis(context);
  const flags = ["--redis", redis.url, ...schedulerFlags];
  const scheduler = await startServer(context, "scheduler", flags);
  return { redis, scheduler, client: new SchedulerClient({ url: scheduler.url, apiKey: API_KEY }) };
}

let runners = 0;

export function startRunner(
  context: Context,
  { redis, scheduler }: ControlPlane,
  concurrency: number,
): Child {
  const pool = ["--scheduler", scheduler.url, "--redis", redis.url];
  const args = ["runner", ...pool, "--concurrency", String(concurrency)];
  return startSlotpool(context, `runner-${++runners}`, args);
}
