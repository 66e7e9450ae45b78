// One host's Docker engine, and what it says of its containers.
import { once } from "node:events";
import { mkdirSync, rmSync, writeFileSync } from "node:fs";
import { get, type IncomingMessage } from "node:http";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import { run } from "../util.ts";
import { Disk } from "./disk.ts";
import { IMAGE } from "./image.ts";
import type { Machine } from "./network.ts";
import { Service, type Site } from "./service.ts";

const DISK_MIB = 512;

interface EngineEvent {
  Action: "start" | "die";
  Actor: { ID: string; Attributes: Record<string, string> };
  timeNano: number;
}

export class Engine {
  readonly service: Service;
  readonly url: string;
  readonly #socket: string;
  #nodeId: string | undefined;

  private constructor(
    private readonly site: Site,
    machine: Machine,
    readonly disk: Disk,
  ) {
    const folder = `/run/${machine.name}`;
    this.#socket = `${folder}/docker.sock`;
    this.url = `unix://${this.#socket}`;
    mkdirSync(folder);
    writeFileSync(`${folder}/daemon.json`, "{}");
    const flags = {
      host: this.url,
      "config-file": `${folder}/daemon.json`,
      pidfile: `${folder}/pid`,
      "data-root": `${disk.path}/data`,
      "exec-root": `${folder}/exec`,
      "exec-opt": "native.cgroupdriver=cgroupfs",
      "cgroup-parent": `${site.name}-${machine.name}`,
      "containerd-namespace": machine.name,
    };
    const args = Object.entries(flags).map(([flag, value]) => `--${flag}=${value}`);
    this.service = new Service(site, {
      name: `${machine.name}-engine`,
      command: machine.command("dockerd", ...args),
      beforeStart: () => {
        rmSync(flags.pidfile, { force: true });
        if (this.#nodeId) site.history.record({ type: "engine-start", nodeId: this.#nodeId });
      },
      isReady: async () => (await this.#get("/_ping")).resume().statusCode === 200,
    });
  }

  static async start(site: Site, machine: Machine, imageTar: string): Promise<Engine> {
    const engine = new Engine(site, machine, await Disk.mount(`${machine.name}-engine`, DISK_MIB));
    engine.service.start();
    await engine.service.ready();
    await engine.#docker("import", "--change=WORKDIR /app", imageTar, IMAGE);
    return engine;
  }

  /** Records its sandboxes' starts and deaths from now on, across its restarts. */
  async watch(nodeId: string): Promise<never> {
    this.#nodeId = nodeId;
    const filters = encodeURIComponent('{"event":["start","die"],"label":["slotpool.sandbox"]}');
    // An engine replays its own latest events, so a new one's first are not missed.
    for (const seen = new Set<string>(); ; await sleep(100)) {
      try {
        const input = await this.#get(`/events?since=1&filters=${filters}`);
        for await (const line of createInterface({ input })) {
          if (!seen.has(line)) this.#record(nodeId, JSON.parse(line));
          seen.add(line);
        }
      } catch {
        // The engine is away.
      }
    }
  }

  /** Its containers, its volumes, and the networks that are not Docker's own. */
  async contents(): Promise<string[]> {
    const listings = await Promise.all([
      this.#docker("ps", "--all", "--format=container {{.Names}} {{.Status}}"),
      this.#docker("volume", "ls", "--format=volume {{.Name}}"),
      this.#docker("network", "ls", "--filter=type=custom", "--format=network {{.Name}}"),
    ]);
    return listings.flatMap((listing) => listing.split("\n")).filter(Boolean);
  }

  #record(nodeId: string, { Action: action, Actor, timeNano }: EngineEvent): void {
    const leaseId = Actor.Attributes["slotpool.lease"] ?? "";
    const id = Actor.Attributes["slotpool.sandbox"] ?? "";
    this.site.history.record({ type: "container", action, nodeId, id, leaseId }, timeNano / 1e6);
  }

  async #get(path: string): Promise<IncomingMessage> {
    const [reply] = await once(get({ socketPath: this.#socket, path, agent: false }), "response");
    return reply;
  }

  #docker(...args: string[]): Promise<string> {
    return run("docker", "--host", this.url, ...args);
  }
}
