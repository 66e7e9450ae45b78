import type { Server } from "node:http";

const IDLE_CHECK_MS = 20;

/** Takes no more connections, and waits for the requests in hand until `signal` aborts. */
export async function stopServing(server: Server, signal: AbortSignal): Promise<void> {
  // A caller that is never idle would otherwise keep its connection for ever.
  server.prependListener("request", (_request, response) =>
    response.setHeader("connection", "close"),
  );
  const timer = setInterval(() => server.closeIdleConnections(), IDLE_CHECK_MS);
  await new Promise<void>((resolve) => {
    const done = (): void => {
      signal.removeEventListener("abort", done);
      resolve();
    };
    signal.addEventListener("abort", done);
    server.close(done);
    if (signal.aborted) done();
  });
  clearInterval(timer);
}
