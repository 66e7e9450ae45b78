import { randomBytes } from "node:crypto";
import type { SandboxSpec } from "@slotpool/protocol";
import { connectEngine } from "../../packages/node/src/engine/engine.ts";
import { type Attachment, openNetworks } from "../../packages/node/src/network/index.ts";
import { IMAGE, type Lab } from "./lab.ts";

/** A node's networks, with the least of a node around them. */
export async function openLabNode({ engine: { host, docker } }: Lab, options = {}) {
  const { engine } = await connectEngine(host);
  const id = randomBytes(4).toString("hex");
  const open = () => openNetworks({ engine, nodeId: id, labels: {}, ...options });
  let networks = await open();
  const attached = new Set<Attachment>();
  const boxOf = (attachment: Attachment) => {
    const { sandboxId } = attachment.record;
    attached.add(attachment);
    return {
      id: sandboxId,
      ended: attachment.lost,
      sh: (text: string) =>
        docker("exec", `slotpool-${sandboxId}`, "bash", "-c", `{ ${text}\n} 2>&1; true`),
      setNetwork: attachment.setPolicy,
      async remove() {
        if (!attached.delete(attachment)) return;
        await docker("rm", "-f", `slotpool-${sandboxId}`);
        await attachment.release();
      },
    };
  };
  return {
    id,
    protect: (hosts: string[]) => networks.protect(hosts),
    state: () => ({
      capacity: { networks: networks.enforcement.modes },
      notEnforced: networks.enforcement.notEnforced,
    }),
    async start({ network = "public", laterNetworks, privileges }: Partial<SandboxSpec> = {}) {
      const sandboxId = randomBytes(4).toString("hex");
      const attachment = await networks.attach({
        sandboxId,
        policy: network,
        laterPolicies: laterNetworks,
        canChangeNetwork: privileges !== undefined,
      });
      const { networkMode, env } = attachment.container;
      const name = `slotpool-${sandboxId}`;
      const flags = [`--name=${name}`, "--cap-drop=NET_RAW", `--network=${networkMode}`];
      const variables = Object.entries(env).map((each) => `--env=${each.join("=")}`);
      await docker("create", ...flags, ...variables, IMAGE, "sleep", "1000");
      await attachment.beforeStart(new AbortController().signal);
      await docker("start", name);
      return boxOf(attachment);
    },
    leave: () => networks.leave(),
    /** Gives the one sandbox that it adopts. */
    async reopen() {
      networks = await open();
      const [left] = attached;
      if (!left) throw new Error("There is no sandbox to adopt.");
      attached.clear();
      const box = boxOf(await networks.adopt(left.record));
      await networks.sweep();
      return box;
    },
    async close() {
      await Promise.all([...attached].map((each) => boxOf(each).remove()));
      await networks.close();
    },
  };
}
