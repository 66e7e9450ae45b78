export const count = (value: number): string => value.toLocaleString("en");

export const counted = (value: number, noun: string): string =>
  `${count(value)} ${noun}${value === 1 ? "" : "s"}`;

export const percent = (fraction: number | undefined): string =>
  fraction === undefined ? "–" : `${(fraction * 100).toFixed(1)}%`;

export const points = (difference: number): string =>
  `${difference < 0 ? "−" : "+"}${Math.abs(difference * 100).toFixed(1)}`;

export const reward = (value: number | null | undefined): string =>
  value === undefined || value === null ? "–" : String(Number(value.toFixed(3)));

export function duration(ms: number): string {
  if (ms < 1000) return `${Math.round(ms)} ms`;
  if (ms < 60_000) return `${(ms / 1000).toFixed(1)} s`;
  const minutes = Math.floor(ms / 60_000);
  if (minutes < 60) return `${minutes} min ${Math.floor(ms / 1000) % 60} s`;
  return `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

export const dateTime = (ms: number): string =>
  new Date(ms).toLocaleString(undefined, { dateStyle: "medium", timeStyle: "short" });

/** Drops a terminal's colour codes, and shows what would hide or reorder text. */
export function plain(text: string): string {
  return (
    text
      // biome-ignore lint/suspicious/noControlCharactersInRegex: they are what it removes
      .replace(/\x1b\[[\d;]*m|\r(?=\n)/g, "")
      .replace(/[^\P{Cc}\n\t]|[\u202a-\u202e\u2066-\u2069]/gu, (character) => {
        return `\\u{${character.charCodeAt(0).toString(16)}}`;
      })
  );
}
