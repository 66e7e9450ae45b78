import { useCallback, useEffect, useState } from "react";
import { ApiError, call } from "./api.ts";

export const POLL_MS = 2000;

export interface Polled<T> {
  /** The last that came. It stays through an error. */
  data?: T;
  error?: Error;
}

export const pause = (ms: number): Promise<void> => new Promise((go) => setTimeout(go, ms));

/** Whether asking again would get the same refusal. */
export const isFinal = (error: unknown): boolean =>
  error instanceof ApiError && error.status >= 400 && error.status < 500 && error.status !== 429;

const never = (): boolean => false;

/** Asks again and again while the tab shows, until `isSettled`, which must not change. */
export function usePoll<T>(
  path: string,
  isSettled: (data: T) => boolean = never,
  everyMs = POLL_MS,
): Polled<T> & { refresh(): void } {
  const [state, setState] = useState<Polled<T> & { path?: string }>({});
  const [round, setRound] = useState(0);
  useEffect(() => {
    let isLive = true;
    void (async () => {
      while (isLive) {
        try {
          const data = await call<T>(path);
          if (isLive) setState({ data, path });
          if (isSettled(data)) return;
        } catch (error) {
          const failed = { error: error as Error, path };
          if (isLive) setState((last) => (last.path === path ? { ...last, ...failed } : failed));
          if (isFinal(error)) return;
        }
        do await pause(everyMs);
        while (isLive && document.hidden);
      }
    })();
    return () => {
      isLive = false;
    };
  }, [path, isSettled, everyMs, round]);
  const refresh = useCallback(() => setRound((last) => last + 1), []);
  return { ...(state.path === path && state), refresh };
}
