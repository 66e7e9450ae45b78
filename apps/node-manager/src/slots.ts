import type { Node } from "@slotpool/node";
import {
  type ImageSpec,
  messageOf,
  type PreparedImage,
  type Sandbox,
  type SandboxSpec,
  type SlotGrant,
  SlotpoolError,
} from "@slotpool/protocol";
import type { Logger } from "@slotpool/service";
import { Ledger, type Limit, type Work } from "./ledger.ts";
import { Retention } from "./retention.ts";
import { Session } from "./session.ts";

/** Twice the most slots that a node can have. */
const LIMIT: Limit = { unfinished: 20_000, cause: "busy" };

interface Job<T> extends Work {
  readonly result: Promise<T>;
}

/** A node's slots, behind requests that are safe to repeat. */
export class Slots {
  readonly #retention = new Retention();
  readonly #preparations = new Ledger<Job<PreparedImage>>("preparation", this.#retention, LIMIT);
  readonly #starts = new Ledger<Job<Sandbox>>("start", this.#retention, LIMIT);
  /** A session lasts for as long as the node keeps its sandbox. */
  readonly #sessions = new WeakMap<Sandbox, Session>();

  constructor(
    private readonly node: Node,
    private readonly logger: Logger,
    private readonly onStarted: (sandbox: Sandbox) => void,
  ) {
    for (const { sandbox, startId } of node.adopted) {
      if (startId === undefined) continue;
      this.#serve(sandbox, true, this.logger);
      const result = Promise.resolve(sandbox);
      this.#starts.adopt(startId, { result, over: sandbox.ended, cancel: () => sandbox.stop() });
    }
  }

  prepareImage(
    id: string,
    request: { grant: SlotGrant; image: ImageSpec; timeoutMs: number },
  ): Promise<PreparedImage> {
    const { grant, image, timeoutMs } = request;
    return this.#preparations.join(id, request, () => {
      const controller = new AbortController();
      const result = this.node
        .slot(grant)
        .then((slot) => slot.prepareImage(image, { timeoutMs, signal: controller.signal }));
      return { result, over: result, cancel: async () => controller.abort(cancelled()) };
    }).result;
  }

  cancelPreparation(id: string): Promise<void> {
    return this.#preparations.cancel(id);
  }

  start(id: string, request: { grant: SlotGrant; spec: SandboxSpec }): Promise<Sandbox> {
    return this.#starts.join(id, request, () => {
      const controller = new AbortController();
      const { rolloutId, leaseId } = request.grant;
      const logger = this.logger.child({ rolloutId, leaseId });
      const result = this.node
        .slot(request.grant)
        .then((slot) => slot.startAs(id, request.spec, controller.signal))
        .then((sandbox) => this.#serve(sandbox, false, logger));
      result.catch((error) => logger.info({ reason: messageOf(error) }, "sandbox not started"));
      return {
        result,
        over: result.then((sandbox) => sandbox.ended),
        async cancel(): Promise<void> {
          controller.abort(cancelled());
          await (await result.catch(() => undefined))?.stop();
        },
      };
    }).result;
  }

  /** Also stops the sandbox, if the start got that far. */
  cancelStart(id: string): Promise<void> {
    return this.#starts.cancel(id);
  }

  endLease(leaseId: string): Promise<void> {
    return this.node.endLease(leaseId);
  }

  async stop(sandboxId: string): Promise<void> {
    await this.node.sandbox(sandboxId)?.stop();
  }

  session(sandboxId: string): Session {
    const sandbox = this.node.sandbox(sandboxId);
    const session = sandbox && this.#sessions.get(sandbox);
    if (session) return session;
    // Not `not_found`, which a download's caller would take for a missing file.
    throw new SlotpoolError(
      "sandbox_ended",
      `Node ${this.node.id} does not know sandbox ${sandboxId}: it ended long ago, or before ` +
        "the node manager restarted.",
    );
  }

  #serve(sandbox: Sandbox, isAdopted: boolean, logger: Logger): Sandbox {
    const sandboxId = sandbox.id;
    logger.info({ sandboxId }, isAdopted ? "sandbox adopted" : "sandbox started");
    void sandbox.ended.then(({ cause }) => logger.info({ sandboxId, cause }, "sandbox ended"));
    this.#sessions.set(sandbox, new Session(sandbox, this.#retention, isAdopted));
    this.onStarted(sandbox);
    return sandbox;
  }
}

function cancelled(): SlotpoolError {
  return new SlotpoolError("cancelled", "The caller cancelled it.");
}
