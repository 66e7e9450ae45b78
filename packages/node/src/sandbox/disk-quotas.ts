import { messageOf } from "@slotpool/protocol";
import { createContainer, type Placement, removeContainer } from "../engine/containers.ts";
import type { Engine } from "../engine/engine.ts";
import type { Features } from "../engine/features.ts";
import { LABELS } from "../labels.ts";
import { ignore } from "../util/waits.ts";

const TRIAL_BYTES = 2 ** 40;

interface Parts {
  engine: Engine;
  features: Features;
  nodeId: string;
  placement: Placement;
}

/** Whether the engine can limit a container's layer. It tells only by refusing to create one. */
export class DiskQuotas {
  #answer: Promise<boolean> | undefined;

  constructor(private readonly parts: Parts) {}

  /** Any image that the engine has will do for the trial. */
  async areEnforced(image: string): Promise<boolean> {
    if (!this.parts.features.mayHaveDiskQuotas) return false;
    this.#answer ??= this.#try(image);
    return await this.#answer;
  }

  async #try(image: string): Promise<boolean> {
    const { engine, nodeId, placement } = this.parts;
    const name = `slotpool-quota-${nodeId}`;
    try {
      await createContainer(engine, {
        ...placement,
        name,
        image,
        command: ["/nothing"],
        workdir: "/",
        env: {},
        // By this the node's sweep finds one that is left behind.
        labels: { ...placement.labels, [LABELS.node]: nodeId },
        init: false,
        networkMode: "none",
        maxLayerBytes: TRIAL_BYTES,
      });
      return true;
    } catch (error) {
      // Any other failure says nothing of quotas, so the next start asks again.
      if (!messageOf(error).includes("--storage-opt")) this.#answer = undefined;
      return false;
    } finally {
      await removeContainer(engine, name).catch(ignore);
    }
  }
}
