import type { Readable } from "node:stream";
import { SlotpoolError } from "@slotpool/protocol";
import type { Engine } from "../engine.ts";
import type { BuildLog } from "./build-log.ts";
import { follow } from "./requests.ts";
import { openSession, type SessionServices } from "./session.ts";

export interface Build extends SessionServices {
  context: Readable;
  dockerfile: string;
  args: Record<string, string>;
  target?: string;
  platform?: string;
  /** Fetch base images even if the engine has them. */
  pull?: boolean;
  tag: string;
  log: BuildLog;
}

/** Builds with BuildKit until it is done or `signal` aborts, which stops the running step. */
export async function buildImage(engine: Engine, build: Build, signal: AbortSignal): Promise<void> {
  using session = await openSession(engine, build, signal);
  const { context, dockerfile, args, target, platform, pull, tag, log } = build;
  const options = { version: "2", session: session.id, t: tag, buildargs: args };
  const request = {
    path: "/build?",
    options: { ...options, dockerfile, target, platform, pull },
    file: context,
  };
  const failure = await follow(engine, "build an image", request, signal, ({ id, aux }) => {
    if (id !== "moby.buildkit.trace" || typeof aux !== "string") return;
    log.push(Buffer.from(aux, "base64"));
  });
  if (failure === undefined) return;
  const [cause, summary] = log.onlyFetchFailed
    ? (["image_pull_failed", "Could not fetch the build's base image"] as const)
    : (["image_build_failed", "The image's build failed"] as const);
  throw new SlotpoolError(cause, `${summary}: ${failure}`, { log: log.text() });
}
