import { messageOf } from "@slotpool/protocol";
import type { Logger } from "@slotpool/service";

/** Background work that runs one round at a time, however often it is asked for. */
export class Chore {
  private running: Promise<void> = Promise.resolve();
  private queued: Promise<void> | undefined;
  private isFailing = false;
  private isStopped = false;

  /** `round` says whether there is more to do at once. */
  constructor(
    private readonly name: string,
    private readonly round: () => Promise<boolean>,
    private readonly logger: Logger,
  ) {}

  /** Resolves after a round that began after this call. Never rejects: the next wake tries again. */
  wake(): Promise<void> {
    this.queued ??= this.running.then(() => {
      this.queued = undefined;
      this.running = this.runRound();
      return this.running;
    });
    return this.queued;
  }

  /** Resolves when the round under way, if any, has ended. */
  stop(): Promise<void> {
    this.isStopped = true;
    return this.running;
  }

  private async runRound(): Promise<void> {
    if (this.isStopped) return;
    try {
      if (await this.round()) void this.wake();
      if (this.isFailing) this.logger.info(`${this.name} works again`);
      this.isFailing = false;
    } catch (error) {
      // Once for each outage, not once for each try.
      if (!this.isFailing && !this.isStopped) {
        this.logger.warn({ reason: messageOf(error) }, `${this.name} failed, and will be retried`);
      }
      this.isFailing = true;
    }
  }
}
