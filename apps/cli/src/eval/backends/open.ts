import type { EvalConfig } from "../config/schema.ts";
import type { Settings } from "../config/settings.ts";
import type { Backend } from "./backend.ts";
import { openFarm } from "./farm.ts";

/** Opens the engine or the pool, and loads only what that needs. */
export async function openBackend(
  envType: EvalConfig["terminal_env"]["runtime"]["env_type"],
  settings: Settings,
  signal: AbortSignal,
  warn: (message: string) => void,
): Promise<Backend> {
  switch (envType) {
    case "docker":
      return (await import("./docker.ts")).openDocker(warn);
    case "remote_docker":
      return (await import("./remote-docker.ts")).openRemoteDocker(settings, signal, warn);
    case "farm":
      return openFarm(settings, signal);
  }
}
