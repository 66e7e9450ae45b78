import { SlotpoolError } from "@slotpool/protocol";

/** Few enough that one script does not hold Redis for long. */
const MAX_CALLS = 256;

interface Call<Args, Reply> {
  args: Args;
  resolve(reply: Reply): void;
  reject(error: unknown): void;
}

/** Sends the calls of one turn of the event loop together. A lone call waits for nothing else. */
export class Batcher<Args, Reply> {
  private calls: Call<Args, Reply>[] = [];

  /** The calls must be safe to repeat. */
  constructor(private readonly runEach: (calls: Args[]) => Promise<Reply[]>) {}

  add(args: Args): Promise<Reply> {
    return new Promise((resolve, reject) => {
      const length = this.calls.push({ args, resolve, reject });
      if (length === 1) setImmediate(() => this.flush());
      else if (length === MAX_CALLS) this.flush();
    });
  }

  private flush(): void {
    void this.send(this.calls);
    this.calls = [];
  }

  private async send(calls: Call<Args, Reply>[]): Promise<void> {
    try {
      const replies = await this.runEach(calls.map(({ args }) => args));
      for (const [at, call] of calls.entries()) call.resolve(replies[at] as Reply);
    } catch (error) {
      // An outage is everybody's, but one damaged record must fail its own call alone.
      const isShared = calls.length === 1 || error instanceof SlotpoolError;
      for (const call of calls) {
        if (isShared) call.reject(error);
        else void this.send([call]);
      }
    }
  }
}
