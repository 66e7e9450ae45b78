// The whole pool, from the built command, with default timings. Each part has a machine to itself.
import { randomBytes } from "node:crypto";
import { mkdirSync } from "node:fs";
import { SchedulerClient } from "@slotpool/client";
import type { PoolStatus } from "@slotpool/protocol";
import { until } from "../util.ts";
import { Disk } from "./disk.ts";
import { Engine } from "./engine.ts";
import { packImage } from "./image.ts";
import { type Machine, Network } from "./network.ts";
import { watchNode } from "./node-watch.ts";
import { RedisPair } from "./redis.ts";
import { Service, type ServiceOptions, type Site } from "./service.ts";

export const SLOTS_PER_NODE = 6;
const ATTEMPTS_PER_RUNNER = 6;
const STORE_MIB = 256;
const PROBE_TIMEOUT_MS = 2000;
/** Longer than any outage that the suite makes. */
const PATIENCE_MS = 180_000;

export interface Part {
  machine: Machine;
  service: Service;
}
export interface Host extends Part {
  engine: Engine;
  /** The node manager's data folder. */
  disk: Disk;
  nodeId: string;
}
export interface Runner extends Part {
  /** New at each start. */
  runnerId: string | undefined;
}

export class Cluster {
  readonly schedulers: Part[] = [];
  readonly hosts: Host[] = [];
  readonly runners: Runner[] = [];
  readonly apiKey = randomBytes(16).toString("hex");
  readonly #runnerIds = new Set<string>();

  private constructor(
    private readonly site: Site,
    private readonly cli: string,
    readonly redis: RedisPair,
    readonly store: Disk,
  ) {}

  static async start(site: Site, cli: string): Promise<Cluster> {
    const network = await Network.create();
    const pair = async (kind: string): Promise<[Machine, Machine]> => [
      await network.add(`${kind}-1`),
      await network.add(`${kind}-2`),
    ];
    const redis = new RedisPair(site, await pair("redis"));
    const cluster = new Cluster(site, cli, redis, await Disk.mount("store", STORE_MIB));
    const imageTar = await packImage();
    const hosts = (await pair("host")).map(async (machine) => ({
      machine,
      engine: await Engine.start(site, machine, imageTar),
    }));
    await redis.start();
    await Promise.all((await pair("scheduler")).map((machine) => cluster.#addScheduler(machine)));
    const addRunners = async (): Promise<void> => {
      for (const machine of await pair("runner")) await cluster.#addRunner(machine);
    };
    const addHosts = async (): Promise<void> => {
      for (const { machine, engine } of await Promise.all(hosts)) {
        await cluster.#addHost(machine, engine);
      }
    };
    await Promise.all([addRunners(), addHosts()]);
    return cluster;
  }

  /** A client that tries scheduler number `first` before the other. */
  client(first: number, patienceMs = PATIENCE_MS): SchedulerClient {
    return new SchedulerClient({ url: this.#urls(first), apiKey: this.apiKey, patienceMs });
  }

  /** Waits until every part is up and the pool knows it. */
  async ready(): Promise<void> {
    await this.redis.ready();
    const engines = this.hosts.map(({ engine }) => engine);
    for (const { service } of [...this.schedulers, ...engines, ...this.hosts, ...this.runners]) {
      await service.ready();
    }
  }

  status(): Promise<PoolStatus> {
    return Promise.any(this.schedulers.map(({ machine }) => this.#statusAt(machine)));
  }

  #statusAt(machine: Machine): Promise<PoolStatus> {
    const client = new SchedulerClient({ url: urlOf(machine), apiKey: this.apiKey, patienceMs: 0 });
    return client.status(AbortSignal.timeout(PROBE_TIMEOUT_MS));
  }

  #urls(first: number): string {
    const urls = this.schedulers.map(({ machine }) => urlOf(machine));
    return (first % 2 === 0 ? urls : urls.reverse()).join(",");
  }

  #daemon(
    machine: Machine,
    args: string[],
    options: Omit<ServiceOptions, "name" | "command">,
  ): Service {
    const service = new Service(this.site, {
      ...options,
      name: machine.name,
      command: machine.command(process.execPath, this.cli, ...args),
      env: { SLOTPOOL_API_KEY: this.apiKey, ...options.env },
    });
    service.start();
    return service;
  }

  async #addScheduler(machine: Machine): Promise<void> {
    const flags = [listenOn(machine), `--redis=${this.redis.url}`, `--data-dir=${this.store.path}`];
    const isReady = (): Promise<unknown> => this.#statusAt(machine);
    const service = this.#daemon(machine, ["scheduler", ...flags], { isReady });
    this.schedulers.push({ machine, service });
    await service.ready();
  }

  async #addHost(machine: Machine, engine: Engine): Promise<void> {
    const disk = await Disk.mount(machine.name, 1);
    const flags = [
      listenOn(machine),
      `--scheduler=${this.#urls(this.hosts.length)}`,
      `--data-dir=${disk.path}`,
      `--slots=${SLOTS_PER_NODE}`,
    ];
    const listed = async (): Promise<PoolStatus["nodes"][number] | undefined> => {
      await fetch(`${urlOf(machine)}/health`, { signal: AbortSignal.timeout(PROBE_TIMEOUT_MS) });
      return (await this.status()).nodes.find(
        ({ url, healthy }) => url === urlOf(machine) && healthy,
      );
    };
    const env = { DOCKER_HOST: engine.url };
    const service = this.#daemon(machine, ["node", ...flags], { env, isReady: listed });
    const { nodeId } = await until(`${machine.name} to join`, listed);
    this.site.history.record({ type: "node", nodeId, slots: SLOTS_PER_NODE });
    void engine.watch(nodeId);
    void watchNode(service.logFile, this.site.history);
    this.hosts.push({ machine, service, engine, disk, nodeId });
  }

  async #addRunner(machine: Machine): Promise<void> {
    const flags = [
      `--scheduler=${this.#urls(this.runners.length)}`,
      `--redis=${this.redis.url}`,
      `--concurrency=${ATTEMPTS_PER_RUNNER}`,
    ];
    const env = { TMPDIR: `/run/${machine.name}` };
    mkdirSync(env.TMPDIR);
    const identity: Pick<Runner, "runnerId"> = { runnerId: undefined };
    // Runners start one at a time, so an id that is new to the pool is this one's.
    const isReady = async (): Promise<boolean> => {
      const ids = (await this.status()).runners.map(({ runnerId }) => runnerId);
      identity.runnerId ??= ids.find((id) => !this.#runnerIds.has(id));
      if (identity.runnerId === undefined) return false;
      this.#runnerIds.add(identity.runnerId);
      return ids.includes(identity.runnerId);
    };
    const beforeStart = (): void => {
      identity.runnerId = undefined;
    };
    const service = this.#daemon(machine, ["runner", ...flags], { env, beforeStart, isReady });
    this.runners.push(Object.assign(identity, { machine, service }));
    await service.ready();
  }
}

const urlOf = ({ address }: Machine): string => `http://${address}:8000`;
const listenOn = ({ address }: Machine): string => `--listen=${address}:8000`;
