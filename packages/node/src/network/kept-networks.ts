import { hasCause, messageOf, modeOf, SlotpoolError } from "@slotpool/protocol";
import { Gate } from "../util/gate.ts";
import { ignore } from "../util/waits.ts";
import type { EngineHost } from "./engine-host.ts";
import { Dialer } from "./gateway/dialer.ts";
import type { Holder } from "./holder.ts";
import type { HolderContainers } from "./holder-containers.ts";
import { HolderPool } from "./holder-pool.ts";
import { KeptLink, type KeptLinkContext } from "./kept-link.ts";
import { Perimeter } from "./perimeter.ts";
import { rulesOf } from "./rules.ts";
import type { Settings } from "./settings.ts";
import type { AttachRequest, Link, NetworkRecord, NetworksOptions } from "./types.ts";

const CHECK_INTERVAL_MS = 1000;
const MAX_RULE_UPDATES = 4;

/** Sandboxes' networks on a local engine: kept namespaces, each with its own firewall. */
export class KeptNetworks {
  readonly #context: KeptLinkContext;
  readonly #updates = new Gate(MAX_RULE_UPDATES);
  readonly #attaching = new Set<Promise<unknown>>();
  readonly #timer = setInterval(() => this.#checkSoon(), CHECK_INTERVAL_MS).unref();
  #checking: Promise<void> | undefined;
  #isClosed = false;

  constructor(
    private readonly host: EngineHost,
    containers: HolderContainers,
    settings: Settings,
    private readonly options: NetworksOptions,
  ) {
    const { engine, logger, holderIdleMs: idleMs } = options;
    const perimeter = new Perimeter(host, settings, logger);
    this.#context = {
      perimeter,
      pool: new HolderPool({ engine, host, containers, idleMs, logger }),
      dialer: new Dialer(host, perimeter, settings.proxy),
      links: new Set(),
    };
  }

  attach(request: AttachRequest, signal: AbortSignal | undefined): Promise<Link> {
    const attaching = this.#attach(request, signal).catch((error: unknown) => {
      signal?.throwIfAborted();
      if (error instanceof SlotpoolError) throw error;
      throw new SlotpoolError("engine_failed", `Could not make a network: ${messageOf(error)}`);
    });
    const settled: Promise<unknown> = attaching
      .catch(ignore)
      .then(() => this.#attaching.delete(settled));
    this.#attaching.add(settled);
    return attaching;
  }

  /** Throws if the holder is gone. */
  async adopt(record: NetworkRecord, holderName: string): Promise<Link> {
    using _turn = await this.#updates.enter();
    const holder = await this.#context.pool.open(holderName);
    // The journal may have missed its last policy, so nobody knows what its namespace remembers.
    const link = this.#linkOf(holder, { ...record }, false);
    await link.open().catch(async (error: unknown) => {
      // The sandbox has taken its gateway's port: its own doing, which must not earn it a retry.
      if (hasCause(error, "sandbox_unusable")) return;
      await link.leave();
      throw error;
    });
    return link;
  }

  async protect(hosts: string[]): Promise<void> {
    if (this.#isClosed) return;
    const { perimeter } = this.#context;
    const before = perimeter.clauses;
    await perimeter.protect(hosts);
    if (perimeter.clauses !== before) await this.#checkLinks();
  }

  async close(attached: "leave" | "release"): Promise<void> {
    const { pool, links, dialer } = this.#context;
    this.#isClosed = true;
    clearInterval(this.#timer);
    pool.close();
    await Promise.all(this.#attaching);
    await Promise.all([...links].map((link) => link[attached]()));
    dialer.close();
    this.host.close();
  }

  async #attach(request: AttachRequest, signal: AbortSignal | undefined): Promise<Link> {
    const { sandboxId, policy, laterPolicies = [] } = request;
    const { pool, perimeter, dialer } = this.#context;
    const modes = [policy, ...laterPolicies].map(modeOf);
    const hasGateway = dialer.hasProxy || modes.includes("allowlist");
    this.#throwIfClosed();
    perimeter.refresh();
    // An idle holder is cut off if its bridge has been removed.
    pool.trim(({ state }) => perimeter.hostAddresses.includes(state.gateway));
    let wanted: string | undefined;
    const holder = await pool.take(({ rules, nameservers }) => {
      wanted ??= rulesOf({ policy, clauses: perimeter.clauses, nameservers, hasGateway });
      return rules === wanted;
    }, signal);
    const link = this.#linkOf(holder, { sandboxId, policy, holder: holder.name, hasGateway }, true);
    try {
      this.#throwIfClosed();
      await link.open();
      signal?.throwIfAborted();
      return link;
    } catch (error) {
      await link.release();
      throw error;
    }
  }

  #linkOf(holder: Holder, record: NetworkRecord, isReusable: boolean): KeptLink {
    this.#context.perimeter.setSubnets(holder.state.subnets);
    return new KeptLink(this.#context, holder, record, isReusable);
  }

  #throwIfClosed(): void {
    if (this.#isClosed) throw new SlotpoolError("node_lost", "The node has closed.");
  }

  #checkSoon(): void {
    const { pool, perimeter, links } = this.#context;
    pool.trim((holder) => holder.process.isAlive);
    if (links.size === 0 || this.#checking) return;
    perimeter.refresh();
    this.#checking = this.#checkLinks().finally(() => {
      this.#checking = undefined;
    });
  }

  async #checkLinks(): Promise<void> {
    const check = async (link: KeptLink): Promise<void> => {
      using _turn = await this.#updates.enter();
      await link.check().catch((error: unknown) => {
        if (hasCause(error, "sandbox_ended")) return;
        const fields = { sandbox: link.record.sandboxId, error: messageOf(error) };
        this.options.logger?.warn(fields, "will retry an update of network rules");
      });
    };
    await Promise.all([...this.#context.links].map(check));
  }
}
