import { execFile } from "node:child_process";
import { promisify } from "node:util";

/** Debian 12 with bash, procps, python3, pytest, git, curl and nano. scripts/test makes it. */
export const BASE_IMAGE = "slotpool-base:1";

/** Runs the docker client and returns its trimmed output. Rejects, with its stderr, on failure. */
export async function docker(...args: string[]): Promise<string> {
  const { stdout } = await promisify(execFile)("docker", args, {
    timeout: 170_000,
    maxBuffer: 64 * 1024 * 1024,
  });
  return stdout.trim();
}
