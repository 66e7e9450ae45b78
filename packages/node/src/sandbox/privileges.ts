import { posix } from "node:path";
import { type Privileges, SlotpoolError } from "@slotpool/protocol";

/** With one of these, a sandbox can undo or get around the rules in its network namespace. */
const NETWORK_CAPABILITIES = ["ALL", "NET_ADMIN", "NET_RAW", "SYS_ADMIN"];
const GRANT =
  /^(privileged|namespace:(network|ipc|uts)|capability:[A-Za-z_]+|(mount|mount-ro|device):\/.*)$/;

/** What a node's operator lets tasks ask for. */
export class PrivilegePolicy {
  readonly #allowed: Set<string>;

  /** Throws `invalid_config` for a grant that it cannot read. */
  constructor(grants: readonly string[] = []) {
    this.#allowed = new Set(grants.map(canonical));
    const unknown = grants.find((grant) => !GRANT.test(grant));
    if (unknown === undefined) return;
    throw new SlotpoolError(
      "invalid_config",
      `"${unknown}" is no privilege. Give privileged, mount:/PATH, mount-ro:/PATH, device:/PATH, ` +
        "capability:NAME, or namespace: and one of network, ipc and uts.",
    );
  }

  /** Returns them as the engine should get them. Throws `unsupported_task` unless all are allowed. */
  check(asked: Privileges = {}): Privileges {
    if (asked.namespaces?.includes("pid")) {
      throw new SlotpoolError(
        "unsupported_task",
        "The task asks for the host's pid namespace, which no node gives.",
      );
    }
    // Paths must match whole: below an allowed folder, one task could plant a link for the next.
    const mounts = asked.mounts?.map((each) => ({ ...each, source: posix.resolve(each.source) }));
    const devices = asked.devices?.map((path) => posix.resolve(path));
    const capabilities = asked.capabilities?.map(capabilityOf);
    const refused = [
      ...(asked.privileged ? ["privileged"] : []),
      ...(mounts ?? []).map(({ source, readOnly }) => `mount${readOnly ? "-ro" : ""}:${source}`),
      ...(asked.namespaces ?? []).map((name) => `namespace:${name}`),
      ...(devices ?? []).map((path) => `device:${path}`),
      ...(capabilities ?? []).map((name) => `capability:${name}`),
    ].filter((need) => !this.#allows(need));
    if (refused.length === 0) return { ...asked, mounts, devices, capabilities };
    throw new SlotpoolError(
      "unsupported_task",
      `The task asks for privileges that this node does not give: ${refused.join(", ")}. ` +
        "Its operator can allow each with --allow-privilege.",
    );
  }

  #allows(need: string): boolean {
    return this.#allowed.has(need) || this.#allowed.has(need.replace(/^mount-ro:/, "mount:"));
  }
}

/** Takes what `PrivilegePolicy.check` gave. */
export function canChangeNetwork({ privileged, capabilities = [] }: Privileges): boolean {
  return privileged === true || capabilities.some((name) => NETWORK_CAPABILITIES.includes(name));
}

function capabilityOf(name: string): string {
  return name.toUpperCase().replace(/^CAP_/, "");
}

function canonical(grant: string): string {
  const [kind, value = ""] = grant.split(/:(.*)/s);
  if (kind === "capability") return `${kind}:${capabilityOf(value)}`;
  return value.startsWith("/") ? `${kind}:${posix.resolve(value)}` : grant;
}
