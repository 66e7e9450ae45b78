// The flags that set what sandboxes may reach.
import type { Command } from "commander";
import { setting } from "../options.ts";

export interface NetworkFlags {
  allowAddress?: string[];
  blockAddress?: string[];
  sandboxProxy?: string;
  sandboxProxyTargets?: "addresses" | "names";
  sandboxCa?: string;
}

export function addNetworkOptions(command: Command): Command {
  // A variable cannot be repeated, so commas join entries too.
  const list = (text: string, earlier: string[] = []): string[] =>
    earlier.concat(text.match(/[^\s,]+/g) ?? []);
  const options = [
    setting(
      "--allow-address <host[:port]>",
      "a name, address or range that is opened to sandboxes; repeatable",
    ).argParser(list),
    setting("--block-address <host>", "one that is closed to them; repeatable").argParser(list),
    setting("--sandbox-proxy <url>", "an HTTP proxy for sandboxes and builds"),
    setting(
      "--sandbox-proxy-targets <kind>",
      "what the proxy is asked for (default: the addresses that the node has checked)",
    ).choices(["addresses", "names"]),
    setting("--sandbox-ca <file>", "a PEM file of authorities that sandboxes and builds trust"),
  ];
  for (const option of options) command.addOption(option);
  return command;
}

export function networkOf(flags: NetworkFlags) {
  return {
    allowAddresses: flags.allowAddress,
    blockAddresses: flags.blockAddress,
    proxy: flags.sandboxProxy,
    proxyByName: flags.sandboxProxyTargets === "names",
    caBundle: flags.sandboxCa,
  };
}
