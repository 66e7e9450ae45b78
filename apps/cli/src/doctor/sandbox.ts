import { outputText, type Pool, type Requirements } from "@slotpool/protocol";
import { attempt, type Finding, ok, problem, warning } from "./finding.ts";

const SLOT_TIMEOUT_MS = 15_000;
const PULL_TIMEOUT_MS = 120_000;
const COMMAND_TIMEOUT_MS = 30_000;

export interface Trial {
  subject: string;
  image: string;
  requires?: Requirements;
}

/** Starts a sandbox as a rollout would, and runs one command in it. */
export function trySandbox(pool: Pool, { subject, image, requires }: Trial): Promise<Finding[]> {
  return attempt(subject, async () => {
    const signal = AbortSignal.timeout(SLOT_TIMEOUT_MS);
    const request = { requires, label: "slotpool doctor" };
    const lease = await pool.acquire(request, { signal }).catch((error: unknown) => {
      if (!signal.aborted) throw error;
    });
    const slot = lease?.slots[0];
    if (!lease || !slot) {
      return [warning(subject, "No slot came free, so none was tried. See `slotpool status`.")];
    }
    try {
      const spec = { kind: "pull", reference: image } as const;
      const { id } = await slot.prepareImage(spec, { timeoutMs: PULL_TIMEOUT_MS });
      const sandbox = await slot.start({ image: id });
      const command = { command: "echo well", timeoutMs: COMMAND_TIMEOUT_MS, mergeStderr: true };
      const { outcome, stdout } = await sandbox.exec(command).result;
      const output = outputText(stdout).trim();
      if (output === "well") return [ok(subject, `Started ${image}, and ran a command in it.`)];
      const seen = `A command in ${image} ended as ${outcome}, with the output "${output}".`;
      return [problem(subject, `${seen} Try another image with --image.`)];
    } finally {
      await lease.release();
    }
  });
}
