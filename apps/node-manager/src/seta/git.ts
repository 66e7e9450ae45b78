import { spawn } from "node:child_process";
import { once } from "node:events";
import { lstat, readdir } from "node:fs/promises";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { messageOf } from "@slotpool/protocol";
import { repeat } from "@slotpool/service";

/** For what is downloaded, and again for the files that it unpacks to. */
const BOUNDS = { bytes: 64 * 1024 ** 3, entries: 2_000_000 };
const MEASURE_INTERVAL_MS = 2000;
const STEP_TIMEOUT_MS = 600_000;
const KEPT_OUTPUT_CHARS = 4000;
const TOKEN_VARIABLE = "SLOTPOOL_GIT_TOKEN";
/** Git and Git LFS run this when a server asks who is calling. It names the token's variable only. */
const CREDENTIAL_HELPER = `!f() { echo username=user; echo "password=$${TOKEN_VARIABLE}"; }; f`;

interface Clone {
  repo: string;
  folder: string;
  token: string | undefined;
  signal: AbortSignal;
}

/** A shallow clone, with its LFS files. No argument, file or error holds the token. */
export async function cloneRepository(request: Clone, bounds = BOUNDS): Promise<void> {
  const { repo, folder } = request;
  const stop = new AbortController();
  const abort = (): void => stop.abort(request.signal.reason);
  const clone = { ...request, signal: stop.signal };
  const refuse = (excess: string): void => stop.abort(new Error(`it has over ${excess}`));
  const measureDownloads = async (): Promise<void> => {
    if ((await bytesIn(join(folder, ".git"))) > bounds.bytes) refuse(`${bounds.bytes} bytes`);
  };
  let [entries, bytes] = [0, 0];
  const measureEntry = (line: string): void => {
    // MODE TYPE OBJECT SIZE, with a dash for a folder's size.
    bytes += Number(line.split(/\s+/, 4)[3]) || 0;
    if (bytes > bounds.bytes) refuse(`${bounds.bytes} bytes when unpacked`);
    if (++entries > bounds.entries) refuse(`${bounds.entries} files and folders`);
  };

  request.signal.throwIfAborted();
  request.signal.addEventListener("abort", abort);
  repeat(measureDownloads, MEASURE_INTERVAL_MS, stop.signal);
  try {
    await git(clone, ["clone", "--quiet", "--depth=1", "--no-checkout", "--", repo, folder]);
    // A few objects can name each other so often that they would fill any disk.
    await git(clone, ["-C", folder, "ls-tree", "-r", "-t", "--long", "HEAD"], measureEntry);
    await checkOut(clone);
    await measureDownloads();
    stop.signal.throwIfAborted();
  } finally {
    request.signal.removeEventListener("abort", abort);
    stop.abort();
  }
}

/** Git adds and removes files meanwhile, so one that has gone counts as nothing. */
async function bytesIn(folder: string): Promise<number> {
  let bytes = 0;
  for (const name of await readdir(folder, { recursive: true }).catch(() => [])) {
    const stats = await lstat(join(folder, name)).catch(() => undefined);
    if (stats?.isFile()) bytes += stats.size;
  }
  return bytes;
}

async function checkOut(clone: Clone): Promise<void> {
  const inClone = (...args: string[]): Promise<string> => git(clone, ["-C", clone.folder, ...args]);
  await inClone("reset", "--quiet", "--hard");
  if ((await inClone("ls-files", ":(attr:filter=lfs)")) === "") return;
  await inClone("lfs", "install", "--local", "--skip-repo").catch((error: unknown) => {
    throw new Error(`it has Git LFS files, so install git-lfs on the node (${messageOf(error)})`);
  });
  await inClone("lfs", "pull");
}

/** Returns the end of what git printed. */
async function git(
  { repo, token, signal }: Clone,
  args: string[],
  onLine?: (line: string) => void,
): Promise<string> {
  signal.throwIfAborted();
  const child = spawn("git", [...credentialOptions(repo, token), ...args], {
    env: {
      ...process.env,
      GIT_TERMINAL_PROMPT: "0",
      GIT_LFS_SKIP_SMUDGE: args.includes("lfs") ? "0" : "1",
      [TOKEN_VARIABLE]: token,
    },
    stdio: ["ignore", "pipe", "pipe"],
    // A group of its own, so that its helpers can be killed with it.
    detached: true,
  });
  const printed = { stdout: "", stderr: "" };
  for (const name of ["stdout", "stderr"] as const) {
    child[name].on("data", (bytes) => {
      const text = printed[name] + bytes;
      printed[name] = (token ? text.replaceAll(token, "***") : text).slice(-KEPT_OUTPUT_CHARS);
    });
  }
  if (onLine) createInterface({ input: child.stdout }).on("line", onLine);
  const kill = (): void => {
    try {
      if (child.pid !== undefined) process.kill(-child.pid, "SIGKILL");
    } catch {
      // It has exited.
    }
  };
  const timer = setTimeout(kill, STEP_TIMEOUT_MS);
  signal.addEventListener("abort", kill);
  try {
    const [code] = await once(child, "close");
    if (code === 0) return printed.stdout;
    signal.throwIfAborted();
    throw new Error(
      code === null ? `git did not finish in ${STEP_TIMEOUT_MS / 1000} s` : printed.stderr.trim(),
    );
  } finally {
    clearTimeout(timer);
    signal.removeEventListener("abort", kill);
  }
}

function credentialOptions(repo: string, token: string | undefined): string[] {
  if (!token || !/^https?:\/\//.test(repo)) return [];
  // The empty helper turns off those of the host, which would store the token.
  const helper = `credential.${new URL(repo).origin}.helper=${CREDENTIAL_HELPER}`;
  return ["-c", "credential.helper=", "-c", helper];
}
