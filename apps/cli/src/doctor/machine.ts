import { LocalPool, openNode } from "@slotpool/node";
import { type BlobSource, SlotpoolError } from "@slotpool/protocol";
import { capacityFromVariables } from "../daemons/sandbox-options.ts";
import { counted } from "../terminal/words.ts";
import { attempt, type Finding, ok, problem, warning } from "./finding.ts";
import { checkKernel } from "./kernel.ts";
import { trySandbox } from "./sandbox.ts";

const NO_BLOBS: BlobSource = {
  open: (digest) => Promise.reject(new SlotpoolError("not_found", `There is no blob ${digest}.`)),
};

/** Opens a node of its own on this machine's engine, as `env_type: docker` does. */
export function checkMachine(image: string): Promise<Finding[]> {
  return attempt("Docker", async () => {
    const node = await openNode({ ...capacityFromVariables(), blobs: NO_BLOBS });
    const pool = new LocalPool(node);
    try {
      const { capacity, notEnforced = [], problem: fault } = node.state();
      const size = `${counted(capacity.cpus, "CPU")} and ${capacity.memoryMiB} MiB of memory`;
      return [
        fault ? problem("Docker", fault) : ok("Docker", `It has ${size}, and room on its disk.`),
        ...notEnforced.map((sentence) => warning("Docker", sentence)),
        ...(await checkKernel(capacity.slots)),
        ...(await trySandbox(pool, { subject: "local sandbox", image })),
      ];
    } finally {
      await pool.close();
      await node.close();
    }
  });
}
