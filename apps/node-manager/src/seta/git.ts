import { spawn } from "node:child_process";
import { once } from "node:events";
import { messageOf } from "@slotpool/protocol";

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
export async function cloneRepository(clone: Clone): Promise<void> {
  const { repo, folder } = clone;
  await git(clone, ["clone", "--quiet", "--depth=1", "--", repo, folder]);
  const inClone = (...args: string[]): Promise<string> => git(clone, ["-C", folder, ...args]);
  if ((await inClone("ls-files", ":(attr:filter=lfs)")) === "") return;
  await inClone("lfs", "install", "--local", "--skip-repo").catch((error: unknown) => {
    throw new Error(`it has Git LFS files, so install git-lfs on the node (${messageOf(error)})`);
  });
  await inClone("lfs", "pull");
}

/** Returns the end of what git printed. */
async function git({ repo, token, signal }: Clone, args: string[]): Promise<string> {
  signal.throwIfAborted();
  const child = spawn("git", [...credentialOptions(repo, token), ...args], {
    env: {
      ...process.env,
      GIT_TERMINAL_PROMPT: "0",
      GIT_LFS_SKIP_SMUDGE: args[0] === "clone" ? "1" : "0",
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
