import { SlotpoolError } from "@slotpool/protocol";

const MAX_URLS = 16;
const MAX_LISTS = 64;
/** With the probe's timeout, well under what a lease or a node's health can bear. */
const LATE_MS = 1000;

/** Says whether the daemon at a URL answers at all, within a bounded time. */
export type Probe = (url: string) => Promise<boolean>;

/**
 * The URLs in a list that is joined by commas. Throws `invalid_config` for a bad one, which it
 * calls the address of `name`.
 */
export function splitUrls(list: string, name = "the scheduler"): string[] {
  const refuse = (message: string): never => {
    throw new SlotpoolError("invalid_config", message);
  };
  if (/[?#]|\/\/[^/]*@/.test(list)) {
    refuse(
      `The address of ${name} cannot hold a password or a query. Put keys in SLOTPOOL_API_KEY.`,
    );
  }
  const urls = [...new Set(list.split(",").map((url) => url.trim()))];
  for (const url of urls) {
    if (/^https?:\/\/\S+$/i.test(url) && URL.canParse(url)) continue;
    refuse(
      `"${url.replace(/.*@/s, "")}" cannot be the address of ${name}. Give a URL such as ` +
        "http://127.0.0.1:8000, or several joined by commas.",
    );
  }
  if (urls.length > MAX_URLS) refuse(`Give at most ${MAX_URLS} addresses for ${name}.`);
  return urls;
}

/** The URLs of daemons that can stand in for each other, and the one that calls go to. */
export class Addresses {
  static readonly #shared = new Map<string, Addresses>();

  /** Shared by all who name the same list, so that what one call learns spares the others. */
  static of(list: string, name: string, probe: Probe): Addresses {
    const shared = Addresses.#shared;
    const addresses = shared.get(list) ?? new Addresses(splitUrls(list, name), probe);
    if (!addresses.hasChoice) return addresses;
    shared.delete(list);
    shared.set(list, addresses);
    if (shared.size > MAX_LISTS) shared.delete(shared.keys().next().value as string);
    return addresses;
  }

  #chosen = 0;
  readonly #probes = new Map<string, Promise<boolean>>();

  private constructor(
    private readonly urls: readonly string[],
    private readonly probe: Probe,
  ) {}

  get hasChoice(): boolean {
    return this.urls.length > 1;
  }

  /** Every URL once. Each step starts from the choice as it is by then. */
  *round(): Generator<string> {
    const tried = new Set<string>();
    for (;;) {
      const inOrder = [...this.urls.slice(this.#chosen), ...this.urls.slice(0, this.#chosen)];
      const url = inOrder.find((each) => !tried.has(each));
      if (url === undefined) return;
      tried.add(url);
      yield url;
    }
  }

  failed(url: string): void {
    if (this.urls[this.#chosen] === url) this.#chosen = (this.#chosen + 1) % this.urls.length;
  }

  /** Moves the choice off `url` if another one answers, and says whether one did. */
  async leave(url: string): Promise<boolean> {
    const others = this.urls.filter((other) => other !== url);
    const alive = await Promise.any(
      others.map(async (other) => ((await this.#answers(other)) ? other : Promise.reject())),
    ).catch(() => undefined);
    if (alive === undefined) return false;
    if (this.urls[this.#chosen] === url) this.#chosen = this.urls.indexOf(alive);
    return true;
  }

  /**
   * Watches `url` while a reply is awaited; returns the way to stop. A late reply proves nothing,
   * since long polls are late on purpose. So `onSilence` comes only when `url` fails a probe and
   * another passes one.
   */
  watch(url: string, onSilence: () => void): () => void {
    let isWatching = true;
    const check = async (): Promise<void> => {
      const isSilent = !(await this.#answers(url)) && (await this.leave(url));
      if (!isWatching) return;
      if (isSilent) onSilence();
      else wait();
    };
    let timer: NodeJS.Timeout;
    // On the clock's own beat, so that all the calls in flight share one probe.
    const wait = (): void => {
      timer = setTimeout(check, 1.5 * LATE_MS - ((performance.now() + LATE_MS / 2) % LATE_MS));
    };
    wait();
    return () => {
      isWatching = false;
      clearTimeout(timer);
    };
  }

  #answers(url: string): Promise<boolean> {
    const probe = this.#probes.get(url) ?? this.probe(url).finally(() => this.#probes.delete(url));
    this.#probes.set(url, probe);
    return probe;
  }
}
