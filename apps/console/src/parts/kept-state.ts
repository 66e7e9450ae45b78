import { useState } from "react";

const kept = new Map<string, unknown>();

/** As `useState`, but a page that is opened again finds the value that it left. */
export function useKept<T>(name: string, initial: T): [T, (value: T) => void] {
  const key = `${location.hash} ${name}`;
  const [value, setValue] = useState(() => (kept.get(key) as T | undefined) ?? initial);
  const keep = (next: T): void => {
    kept.set(key, next);
    setValue(next);
  };
  return [value, keep];
}
