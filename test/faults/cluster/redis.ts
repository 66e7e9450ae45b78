// Two Redis servers, one the replica of the other, and three sentinels.
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { Redis } from "ioredis";
import { until } from "../util.ts";
import { HUB_ADDRESS, type Machine } from "./network.ts";
import { watchRedis } from "./redis-watch.ts";
import { Service, type Site } from "./service.ts";

const MASTER_NAME = "pool";
const PORT = 6379;
const SENTINEL_PORTS = [26379, 26380, 26381];

/** The suite's own calls go over a unix socket, which no partition cuts. */
export class RedisServer {
  readonly service: Service;
  readonly #folder: string;

  constructor(
    site: Site,
    readonly machine: Machine,
    settings: string[],
  ) {
    this.#folder = `/run/${machine.name}`;
    const config = writeConfig(this.#folder, [`bind ${machine.address}`, ...settings]);
    this.service = new Service(site, {
      name: machine.name,
      command: machine.command("redis-server", config),
      isReady: () => this.call("PING"),
    });
    void watchRedis(`${this.#folder}/socket`, site.history);
  }

  call(command: string, ...args: string[]): Promise<unknown> {
    return callOnce(`${this.#folder}/socket`, command, args);
  }

  /** While it is stopped. */
  eraseFiles(): void {
    for (const name of ["appendonlydir", "appendonly.aof", "dump.rdb"]) {
      rmSync(`${this.#folder}/${name}`, { recursive: true, force: true });
    }
  }
}

export class RedisPair {
  readonly servers: [RedisServer, RedisServer];
  readonly url: string;
  readonly #sentinels: Service[];

  constructor(site: Site, [first, second]: [Machine, Machine]) {
    const settings = ["appendonly yes", 'save ""', "repl-diskless-sync-delay 0"];
    this.servers = [
      new RedisServer(site, first, settings),
      new RedisServer(site, second, [...settings, `replicaof ${first.address} ${PORT}`]),
    ];
    this.#sentinels = SENTINEL_PORTS.map((port) => sentinel(site, port, first));
    const addresses = SENTINEL_PORTS.map((port) => `${HUB_ADDRESS}:${port}`);
    this.url = `redis+sentinel://${addresses.join(",")}/${MASTER_NAME}`;
  }

  async start(): Promise<void> {
    for (const { service } of this.servers) service.start();
    // A sentinel asks for the replicas only every 10 s, so it must find this one at once.
    await until("Redis to replicate", () => follows(this.servers[1], this.servers[0]));
    for (const service of this.#sentinels) service.start();
    await Promise.all(this.#sentinels.map((service) => service.ready()));
    await this.ready();
  }

  /** The master and the replica, as all the sentinels have them. */
  roles(): Promise<[RedisServer, RedisServer]> {
    return until("the sentinels to agree", async () => {
      const named = await Promise.all(
        SENTINEL_PORTS.map((port) => askSentinel(port, "GET-MASTER-ADDR-BY-NAME")),
      );
      const isMaster = ({ machine }: RedisServer): boolean =>
        named.every((reply) => String(reply) === `${machine.address},${PORT}`);
      const [first, second] = this.servers;
      const roles: [RedisServer, RedisServer] = isMaster(first) ? [first, second] : [second, first];
      return isMaster(roles[0]) && roles;
    });
  }

  async ready(): Promise<void> {
    await Promise.all(this.servers.map(({ service }) => service.ready()));
    await until("Redis to have a master and a replica", async () => {
      const [master, replica] = await this.roles();
      return follows(replica, master);
    });
  }

  /** Promotes the replica, while the master goes on taking writes that will be lost. */
  async switchOver(): Promise<void> {
    await until("a sentinel to fail over", () => askSentinel(SENTINEL_PORTS[0] ?? 0, "FAILOVER"));
  }

  async replaced(master: RedisServer): Promise<void> {
    await until("a new master", async () => (await this.roles())[0] !== master);
  }
}

async function follows(replica: RedisServer, master: RedisServer): Promise<boolean> {
  const info = String(await replica.call("INFO", "replication"));
  return (
    info.includes(`master_host:${master.machine.address}\r`) &&
    info.includes("master_link_status:up")
  );
}

function sentinel(site: Site, port: number, master: Machine): Service {
  const config = writeConfig(`/run/sentinel-${port}`, [
    `bind ${HUB_ADDRESS}`,
    `port ${port}`,
    `sentinel monitor ${MASTER_NAME} ${master.address} ${PORT} 2`,
    `sentinel down-after-milliseconds ${MASTER_NAME} 5000`,
    `sentinel failover-timeout ${MASTER_NAME} 5000`,
  ]);
  return new Service(site, {
    name: `sentinel-${port}`,
    command: ["redis-server", config, "--sentinel"],
    isReady: async () => String(await askSentinel(port, "REPLICAS")).includes("slave"),
  });
}

function writeConfig(folder: string, settings: string[]): string {
  const common = [`dir ${folder}`, `unixsocket ${folder}/socket`, "protected-mode no"];
  mkdirSync(folder);
  writeFileSync(`${folder}/redis.conf`, `${[...common, ...settings].join("\n")}\n`);
  return `${folder}/redis.conf`;
}

function askSentinel(port: number, question: string): Promise<unknown> {
  return callOnce(`/run/sentinel-${port}/socket`, "SENTINEL", [question, MASTER_NAME]);
}

async function callOnce(path: string, command: string, args: string[]): Promise<unknown> {
  const options = { retryStrategy: () => null, commandTimeout: 5000, enableReadyCheck: false };
  const redis = new Redis({ path, ...options }).on("error", () => {});
  try {
    return await redis.call(command, ...args);
  } finally {
    redis.disconnect();
  }
}
