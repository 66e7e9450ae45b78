// A bridge in the driver's own network namespace, and on it one namespace for each machine.
import { run } from "../util.ts";

const SUBNET = "10.77.0";
/** The driver, its clients, the model and the sentinels are here, and are never cut off. */
export const HUB_ADDRESS = `${SUBNET}.1`;

export class Machine {
  constructor(
    readonly name: string,
    readonly address: string,
  ) {}

  /** `ip netns exec` would also remount /sys, and hide the control groups from dockerd. */
  command(...words: string[]): [string, ...string[]] {
    return ["nsenter", `--net=/run/netns/${this.name}`, ...words];
  }

  /** Drops its packets to and from `peers`, or everyone. Returns what lifts that. */
  async cut(peers?: Machine[]): Promise<() => Promise<unknown>> {
    const addresses = peers?.map(({ address }) => address).join(", ") ?? `${SUBNET}.0/24`;
    const chain = (hook: string, match: string): string =>
      `chain ${hook} { type filter hook ${hook} priority 0; ${match} { ${addresses} } drop; };`;
    const chains = chain("input", "iif eth0 ip saddr") + chain("output", "oif eth0 ip daddr");
    await run(...this.command("nft", `table ip cut { ${chains} }`));
    return () => run(...this.command("nft", "delete table ip cut"));
  }
}

export class Network {
  #machines = 0;

  static async create(): Promise<Network> {
    if (JSON.parse(await run("ip", "-json", "link")).some(isInUse)) {
      throw new Error("This is not a new network namespace. Start the suite with scripts/faults.");
    }
    // Names of namespaces and the engines' sockets go here, apart from the machine's.
    await run("mount", "-t", "tmpfs", "run", "/run");
    await ip("link set lo up");
    await ip("link add hub address 02:00:00:00:00:01 type bridge");
    await ip(`address add ${HUB_ADDRESS}/24 dev hub`);
    await ip("link set hub up");
    return new Network();
  }

  async add(name: string): Promise<Machine> {
    const address = `${SUBNET}.${10 + this.#machines++}`;
    await ip(`netns add ${name}`);
    await ip(`link add ${name} type veth peer name eth0 netns ${name}`);
    await ip(`link set ${name} master hub up`);
    await ip(`-n ${name} address add ${address}/24 dev eth0`);
    await ip(`-n ${name} link set eth0 up`);
    await ip(`-n ${name} link set lo up`);
    return new Machine(name, address);
  }
}

const ip = (words: string): Promise<string> => run("ip", ...words.split(" "));
const isInUse = (link: { flags: string[] }): boolean => link.flags.includes("UP");
