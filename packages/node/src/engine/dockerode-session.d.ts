declare module "dockerode/lib/session.js" {
  import type Docker from "dockerode";

  export default function withSession(
    docker: Docker,
    auth: undefined,
    handler: (error: Error | null, sessionId: string, close: () => void) => void,
  ): void;
}
