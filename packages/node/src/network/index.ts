import { containerNameOf } from "../labels.ts";
import { withTrust } from "./build-trust.ts";
import { installTrust, proxyVariables } from "./environment.ts";
import { type Link, plainLink, plainNetworkOf } from "./plain.ts";
import { readSettings } from "./settings.ts";
import type { Attachment, Networks, NetworksOptions } from "./types.ts";

export type { Attachment, BuildNetwork, Enforcement, NetworkOptions, Networks } from "./types.ts";
export { NetworkRecord } from "./types.ts";

/** Throws `invalid_config` for a bad option. */
export async function openNetworks(options: NetworksOptions): Promise<Networks> {
  const { engine } = options;
  const { opened, proxy, trust } = await readSettings(options);
  const why = "it sets no firewall rules";
  const plain = { why, proxyUrl: proxy?.url };
  const direct = opened.map(({ host }) => host);
  const proxyEnv = (url: string | undefined) => (url ? proxyVariables(url, direct) : {});
  const attachmentOf = (link: Link): Attachment => ({
    container: {
      networkMode: link.networkMode,
      env: { ...proxyEnv(link.proxyUrl), ...trust?.env },
    },
    record: link.record,
    lost: link.lost,
    async beforeStart(signal) {
      if (trust) await installTrust(engine, containerNameOf(link.record.sandboxId), trust, signal);
    },
    setPolicy: (policy) => link.setPolicy(policy),
    release: () => link.release(),
  });
  return {
    enforcement: {
      modes: ["public", "no-network"],
      notEnforced: [`Sandboxes can reach whatever their host can, because ${why}.`],
    },
    async attach(request) {
      for (const policy of request.laterPolicies ?? []) plainNetworkOf(policy, why);
      return attachmentOf(plainLink(engine, request, plain));
    },
    adopt: async (record) => attachmentOf(plainLink(engine, record, plain)),
    async sweep() {},
    async protect() {},
    forBuilds: () => ({
      args: proxyEnv(proxy?.url),
      withTrust: trust && ((dockerfile) => withTrust(dockerfile, trust)),
    }),
    async leave() {},
    async close() {},
  };
}
