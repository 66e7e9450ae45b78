import { type ReactNode, useEffect, useState } from "react";
import { createRoot } from "react-dom/client";
import { type ApiError, call, forgetKey, hasKey, KEY_REFUSED } from "./api.ts";
import { PoolPage } from "./pool/pool-page.tsx";
import { RolloutPage } from "./rollout/rollout-page.tsx";
import { link, useRoute } from "./route.ts";
import { ComparePage } from "./run/compare-page.tsx";
import { RunPage } from "./run/run-page.tsx";
import { RunsPage } from "./run/runs-page.tsx";
import { SignIn } from "./sign-in.tsx";

/** `slotpool view` serves folders, and has no pool. */
type Source = "unknown" | "locked" | "pool" | "folders";

function pageAt([section, id, third, fourth]: string[], source: Source): ReactNode {
  if (section === "compare" && id && third) return <ComparePage firstId={id} secondId={third} />;
  if (section !== "runs") return source === "pool" ? <PoolPage /> : <RunsPage />;
  if (id === undefined) return <RunsPage />;
  if (fourth === undefined) return <RunPage runId={id} />;
  return <RolloutPage runId={id} group={Number(third)} index={Number(fourth)} />;
}

function App(): ReactNode {
  const route = useRoute();
  const [source, setSource] = useState<Source>("unknown");
  useEffect(() => {
    const lock = (): void => setSource("locked");
    window.addEventListener(KEY_REFUSED, lock);
    return () => window.removeEventListener(KEY_REFUSED, lock);
  }, []);
  useEffect(() => {
    if (source !== "unknown") return;
    call("status").then(
      () => setSource("pool"),
      ({ status }: ApiError) => status !== 401 && setSource(status === 404 ? "folders" : "pool"),
    );
  }, [source]);

  const isOpen = source === "pool" || source === "folders";
  const isOnPool = source === "pool" && route[0] !== "runs" && route[0] !== "compare";
  const signOut = (): void => {
    forgetKey();
    // Also forgets all that was read with it.
    location.reload();
  };
  return (
    <>
      <nav>
        <strong>slotpool</strong>
        {source === "pool" && (
          <a href={link()} aria-current={isOnPool}>
            Pool
          </a>
        )}
        {isOpen && (
          <a href={link("runs")} aria-current={!isOnPool}>
            Runs
          </a>
        )}
        {isOpen && hasKey() && (
          <button type="button" onClick={signOut}>
            Forget the key
          </button>
        )}
      </nav>
      <main key={route.join("/")}>
        {source === "locked" && <SignIn onDone={() => setSource("unknown")} />}
        {isOpen && pageAt(route, source)}
      </main>
    </>
  );
}

createRoot(document.getElementById("root") as HTMLElement).render(<App />);
