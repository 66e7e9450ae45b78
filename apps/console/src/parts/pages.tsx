import type { ReactNode } from "react";
import { count } from "../format.ts";
import { useKept } from "./kept-state.ts";

export function Pager(props: {
  from: number;
  size: number;
  total: number;
  onMove(from: number): void;
}): ReactNode {
  const { from, size, total, onMove } = props;
  if (total <= size) return null;
  return (
    <div className="pager">
      <span className="muted">
        {count(from + 1)}–{count(Math.min(from + size, total))} of {count(total)}
      </span>
      <button type="button" disabled={from === 0} onClick={() => onMove(from - size)}>
        Previous
      </button>
      <button type="button" disabled={from + size >= total} onClick={() => onMove(from + size)}>
        Next
      </button>
    </div>
  );
}

/** Drawing one page at a time keeps a large pool or run as quick as a small one. */
export function usePage<T>(
  name: string,
  items: readonly T[],
  size: number,
): [shown: T[], pager: ReactNode] {
  const [wanted, setFrom] = useKept(`page of ${name}`, 0);
  const from = Math.min(wanted, Math.max(Math.ceil(items.length / size) - 1, 0) * size);
  const pager = <Pager from={from} size={size} total={items.length} onMove={setFrom} />;
  return [items.slice(from, from + size), pager];
}
