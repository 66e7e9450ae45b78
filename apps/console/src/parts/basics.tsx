import { type ReactNode, useState } from "react";
import { plain } from "../format.ts";
import type { Polled } from "../polling.ts";

export type Tone = "good" | "bad" | "warn" | "busy" | "plain";

export function Badge({ tone, children }: { tone: Tone; children: ReactNode }): ReactNode {
  return <span className={`badge ${tone}`}>{children}</span>;
}

export function Stat(props: {
  label: string;
  value: string;
  note?: string;
  tone?: Tone;
}): ReactNode {
  return (
    <div className={`stat ${props.tone ?? ""}`}>
      <span className="muted">{props.label}</span>
      <strong>{props.value}</strong>
      <span className="muted">{props.note}</span>
    </div>
  );
}

export function Card(props: { title: string; tools?: ReactNode; children: ReactNode }): ReactNode {
  return (
    <section className="card" aria-label={props.title}>
      <header>
        <h2>{props.title}</h2>
        {props.tools}
      </header>
      {props.children}
    </section>
  );
}

export const Empty = ({ children }: { children: ReactNode }): ReactNode => (
  <p className="empty">{children}</p>
);

export const Problem = ({ children }: { children: string }): ReactNode => (
  <p className="problem" role="alert">
    {plain(children)}
  </p>
);

/** The error, if any, above the last data. */
export function Loaded<T>(props: { from: Polled<T>; children: (data: T) => ReactNode }): ReactNode {
  const { data, error } = props.from;
  const stale = data === undefined ? "" : " What follows may be out of date.";
  return (
    <>
      {error && <Problem>{error.message + stale}</Problem>}
      {data === undefined ? !error && <Empty>Loading…</Empty> : props.children(data)}
    </>
  );
}

/** Parts of a whole, side by side. */
export function Bar({ parts, total }: { parts: [Tone, number][]; total: number }): ReactNode {
  return (
    <div className="bar">
      {parts.map(([tone, size]) => (
        <span key={tone} className={tone} style={{ width: `${(100 * size) / (total || 1)}%` }} />
      ))}
    </div>
  );
}

export function Action(props: {
  label: string;
  /** Asked first. */
  question?: string;
  act(): Promise<unknown>;
}): ReactNode {
  const [isBusy, setBusy] = useState(false);
  const [error, setError] = useState<Error>();
  const click = (): void => {
    if (props.question && !confirm(props.question)) return;
    setBusy(true);
    props
      .act()
      .then(() => setError(undefined), setError)
      .finally(() => setBusy(false));
  };
  return (
    <>
      <button type="button" disabled={isBusy} onClick={click}>
        {props.label}
      </button>
      {error && <Problem>{error.message}</Problem>}
    </>
  );
}

export function Search(props: {
  label: string;
  text: string;
  onChange(text: string): void;
}): ReactNode {
  return (
    <input
      type="search"
      aria-label={props.label}
      placeholder={props.label}
      value={props.text}
      onChange={({ target }) => props.onChange(target.value)}
    />
  );
}

/** A heading that starts with # is over numbers. */
export function Table(props: { headings: string[]; children: ReactNode }): ReactNode {
  return (
    <div className="scrolls">
      <table>
        <thead>
          <tr>
            {props.headings.map((heading) => (
              <th key={heading} className={heading.startsWith("#") ? "number" : undefined}>
                {heading.replace(/^#/, "")}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>{props.children}</tbody>
      </table>
    </div>
  );
}
