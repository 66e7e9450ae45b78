import type { ReactNode } from "react";
import { hasKey, keepKey } from "./api.ts";
import { Card, Problem } from "./parts/basics.tsx";

export function SignIn({ onDone }: { onDone(): void }): ReactNode {
  const submit = (form: FormData): void => {
    keepKey(String(form.get("key")).trim());
    onDone();
  };
  return (
    <Card title="This pool needs a key">
      {hasKey() && <Problem>That key is wrong or revoked.</Problem>}
      <form action={submit}>
        <input name="key" type="password" aria-label="API key" pattern="[ -~]+" required />
        <button type="submit">Open</button>
      </form>
      <p className="muted">
        Give the pool's shared key, or one from <code>slotpool keys create</code>. It is kept until
        this tab closes.
      </p>
    </Card>
  );
}
