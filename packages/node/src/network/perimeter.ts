import { lookup } from "node:dns/promises";
import { isDeepStrictEqual } from "node:util";
import { isAddressRange, messageOf } from "@slotpool/protocol";
import type { NodeLogger } from "../logger.ts";
import { Gate } from "../util/gate.ts";
import { within } from "../util/waits.ts";
import { type Clause, clausesOf, judgeOf, type Surroundings, type Verdict } from "./clauses.ts";
import type { EngineHost } from "./engine-host.ts";
import { networkOf } from "./ranges.ts";
import { type Endpoint, parseEndpoint, type Settings } from "./settings.ts";

const RESOLVE_INTERVAL_MS = 60_000;
/** Names that take longer are taken in when they come. */
const RESOLVE_PATIENCE_MS = 5000;
/** Each takes one of the four threads that also do this process's file work. */
const MAX_LOOKUPS = 2;

/** What is open to this node's sandboxes now. Addresses change, and so do those behind names. */
export class Perimeter {
  /** A new array after each change. */
  clauses: Clause[] = [];
  hostAddresses: string[] = [];
  judge: (address: string, port: number) => Verdict = () => "closed";
  #key = "";
  #protected: string[] | undefined;
  #poolHosts: string[] = [];
  #subnets: string[] = [];
  #resolvedAtMs = 0;
  #resolving: Promise<void> | undefined;
  readonly #addressesOf = new Map<string, string[]>();
  readonly #lookups = new Gate(MAX_LOOKUPS);

  constructor(
    private readonly host: EngineHost,
    private readonly settings: Settings,
    private readonly logger: NodeLogger | undefined,
  ) {}

  /** The proxy's addresses, as last resolved. */
  proxyAddresses(): string[] {
    return this.settings.proxy ? this.#resolved(this.settings.proxy.host) : [];
  }

  /** Takes names, addresses or URLs. Resolves once their names have been looked up. */
  async protect(hosts: string[]): Promise<void> {
    // Every reply of the scheduler repeats them.
    if (isDeepStrictEqual(hosts, this.#protected)) return;
    this.#protected = [...hosts];
    const bare = hosts.map((text) =>
      text.includes("://") && URL.canParse(text) ? new URL(text).host : text,
    );
    this.#poolHosts = [...new Set(bare.flatMap((text) => parseEndpoint(text)?.host ?? []))].sort();
    const fresh = this.#names().filter((name) => !this.#addressesOf.has(name));
    await within(this.#resolve(fresh), RESOLVE_PATIENCE_MS);
    this.refresh();
  }

  /** The bridge's ranges may be public ones. */
  setSubnets(subnets: string[]): void {
    const ranges = subnets.map(networkOf);
    if (ranges.join() === this.#subnets.join()) return;
    this.#subnets = ranges;
    this.refresh();
  }

  refresh(): void {
    try {
      this.hostAddresses = this.host.addresses();
    } catch {
      // The engine is down, and the last ones stand.
    }
    this.#resolveIfDue();
    const { opened, blocked, proxy } = this.settings;
    const expand = (endpoints: Endpoint[]): Endpoint[] =>
      endpoints.flatMap(({ host, port }) =>
        this.#resolved(host).map((each) => ({ host: each, port })),
      );
    const named = [...this.#poolHosts, ...blocked].flatMap((host) => this.#resolved(host));
    const surroundings: Surroundings = {
      opened: expand(opened),
      guarded: [...this.hostAddresses, ...this.#subnets, ...named],
      proxy: expand(proxy ? [proxy] : []),
    };
    const key = JSON.stringify(surroundings);
    if (key === this.#key) return;
    this.#key = key;
    const clauses = clausesOf(surroundings);
    if (isDeepStrictEqual(clauses, this.clauses)) return;
    this.clauses = clauses;
    this.judge = judgeOf(clauses);
  }

  #resolved(host: string): string[] {
    return isAddressRange(host) ? [host] : (this.#addressesOf.get(host) ?? []);
  }

  #names(): string[] {
    const { opened, blocked, proxy } = this.settings;
    const endpoints = proxy ? [...opened, proxy] : opened;
    const hosts = [...endpoints.map(({ host }) => host), ...blocked, ...this.#poolHosts];
    return [...new Set(hosts)].filter((host) => !isAddressRange(host));
  }

  #resolveIfDue(): void {
    if (this.#resolving || performance.now() - this.#resolvedAtMs < RESOLVE_INTERVAL_MS) return;
    const names = new Set(this.#names());
    for (const name of this.#addressesOf.keys())
      if (!names.has(name)) this.#addressesOf.delete(name);
    this.#resolving = this.#resolve([...names]).then(() => {
      this.#resolvedAtMs = performance.now();
      this.#resolving = undefined;
    });
  }

  /** A name that fails to resolve keeps its last addresses. */
  async #resolve(names: string[]): Promise<void> {
    const resolveOne = async (name: string): Promise<void> => {
      using _turn = await this.#lookups.enter();
      try {
        const found = (await lookup(name, { all: true })).map(({ address }) => address);
        this.#addressesOf.set(name, found.filter(isAddressRange).sort());
      } catch (error) {
        if (this.#addressesOf.has(name)) return;
        this.#addressesOf.set(name, []);
        this.logger?.warn({ host: name, error: messageOf(error) }, "sandboxes' rules lack a host");
      }
    };
    await Promise.all(names.map(resolveOne));
  }
}
