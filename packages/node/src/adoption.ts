import type { SandboxEnd, SlotGrant } from "@slotpool/protocol";
import { type ContainerState, inspectContainer } from "./engine/containers.ts";
import type { Engine } from "./engine/engine.ts";
import type { Journal, SandboxRecord } from "./journal.ts";
import { containerNameOf } from "./labels.ts";
import type { Attachment, Networks } from "./network/index.ts";
import { Gate } from "./util/gate.ts";

const MAX_INSPECTIONS = 16;

/** A sandbox that the journal holds from before a restart. */
export interface Inheritance {
  grant: SlotGrant;
  record: SandboxRecord;
  env: Record<string, string>;
  network: Attachment | undefined;
  /** Set unless it still runs. */
  end: SandboxEnd | undefined;
}

export function findInheritance(
  engine: Engine,
  journal: Journal,
  networks: Networks,
): Promise<Inheritance[]> {
  const turns = new Gate(MAX_INSPECTIONS);
  const inspect = async (grant: SlotGrant, record: SandboxRecord): Promise<Inheritance> => {
    using _turn = await turns.enter();
    const state = await inspectContainer(engine, containerNameOf(record.id), {});
    const end = record.end ?? unwatchedEnd(state);
    const network = end || !record.network ? undefined : await networks.adopt(record.network);
    record.network = network?.record;
    return { grant, record, env: state?.env ?? {}, network, end };
  };
  return Promise.all(
    [...journal.slots.values()].flatMap(({ holding }) =>
      holding?.sandbox ? [inspect(holding.grant, holding.sandbox)] : [],
    ),
  );
}

/** No exit code shows whose doing a stop was, so one that nobody saw is ours. */
function unwatchedEnd(state: ContainerState | undefined): SandboxEnd | undefined {
  if (!state?.running || state.hasStopped) {
    return {
      cause: "node_lost",
      message: "The sandbox's container stopped while its node manager was away.",
    };
  }
  if (state.paused) {
    return {
      cause: "sandbox_killed",
      message: "The sandbox's container was paused through the Docker engine.",
    };
  }
  return undefined;
}
