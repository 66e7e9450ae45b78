/** SETA's default key. It is public, so only a daemon that listens on loopback accepts it. */
export const DEVELOPMENT_KEY = "harbor-node-dev-key";

export const API_KEY_HEADER = "x-api-key";

/** The pool's key as the environment gives it; the second name is SETA's. */
export function apiKeyFrom(env: Readonly<Record<string, string | undefined>>): string {
  return env.SLOTPOOL_API_KEY || env.NODE_MANAGER_API_KEY || DEVELOPMENT_KEY;
}
