/** The promise's outcome, unless the signal aborts first. */
export function unlessAborted<T>(promise: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    const abort = (): void => reject(signal.reason);
    if (signal.aborted) abort();
    signal.addEventListener("abort", abort);
    promise.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}

/** Waits for the promise, but for no longer than `maxMs`. */
export async function waitAtMost(
  promise: Promise<unknown>,
  maxMs: number,
  signal: AbortSignal,
): Promise<void> {
  let timer: NodeJS.Timeout | undefined;
  const timeout = new Promise((resolve) => {
    timer = setTimeout(resolve, maxMs);
  });
  await unlessAborted(Promise.race([promise, timeout]), signal).finally(() => clearTimeout(timer));
}
