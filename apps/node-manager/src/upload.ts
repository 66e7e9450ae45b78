import { finished, type Readable } from "node:stream";
import { type Sandbox, SlotpoolError, transferHop } from "@slotpool/protocol";
import type { Work } from "./ledger.ts";

/** The tries of one upload. They never overlap, and none follows one that succeeded. */
export class Upload implements Work {
  readonly over: Promise<void>;
  #markOver: () => void = () => {};
  #succeeded: Promise<boolean> = Promise.resolve(false);
  #latest: AbortController | undefined;

  constructor(
    private readonly sandbox: Sandbox,
    private readonly folder: string,
  ) {
    this.over = new Promise((resolve) => {
      this.#markOver = resolve;
    });
  }

  async receive(body: Readable): Promise<void> {
    // The earlier try's connection may be dead without our knowing.
    this.#latest?.abort(new SlotpoolError("cancelled", "The upload was sent again."));
    const current = new AbortController();
    this.#latest = current;
    finished(body, (error) => {
      if (error) current.abort(new SlotpoolError("cancelled", "The upload was cut off."));
    });

    const attempt = this.#succeeded.then(async (succeeded) => {
      if (!succeeded) await this.#unpack(body, current.signal);
    });
    this.#succeeded = attempt.then(
      () => true,
      () => false,
    );
    try {
      await attempt;
    } finally {
      this.#markOver();
      body.unpipe().resume();
    }
  }

  async #unpack(body: Readable, signal: AbortSignal): Promise<void> {
    signal.throwIfAborted();
    // A failed unpacking destroys its source. Were that the request, the error could not be sent.
    const archive = body.pipe(transferHop().on("error", () => {}));
    signal.addEventListener("abort", () => archive.destroy(signal.reason));
    await this.sandbox.upload(this.folder, async () => archive, signal);
  }
}
