const KEY_ITEM = "slotpool-key";
/** Protocol's DEVELOPMENT_KEY. Only its types are imported here, since it needs Node. */
const DEVELOPMENT_KEY = "harbor-node-dev-key";
const TIMEOUT_MS = 60_000;

/** Dispatched on `window` when the key is refused. */
export const KEY_REFUSED = "key-refused";

export class ApiError extends Error {
  /** `status` is 0 when there was no reply. */
  constructor(
    readonly status: number,
    message: string,
  ) {
    super(message);
  }
}

/** For as long as the tab is open. */
export const keepKey = (key: string): void => sessionStorage.setItem(KEY_ITEM, key);
export const forgetKey = (): void => sessionStorage.removeItem(KEY_ITEM);
export const hasKey = (): boolean => sessionStorage.getItem(KEY_ITEM) !== null;

/** The path is relative, so that the page also works under a proxy's prefix. */
export async function call<T>(path: string, method = "GET"): Promise<T> {
  const headers = { "x-api-key": sessionStorage.getItem(KEY_ITEM) ?? DEVELOPMENT_KEY };
  const signal = AbortSignal.timeout(TIMEOUT_MS);
  const reply = await fetch(`v1/${path}`, { method, headers, signal }).catch(() => {
    throw new ApiError(0, "The server does not answer. Check that it is running.");
  });
  const body = await reply.json().catch(() => undefined);
  if (reply.ok) return body as T;
  if (reply.status === 401) window.dispatchEvent(new Event(KEY_REFUSED));
  throw new ApiError(reply.status, body?.error?.message ?? `The server answers ${reply.status}.`);
}

export const runPath = (runId: string): string => `runs/${encodeURIComponent(runId)}`;
