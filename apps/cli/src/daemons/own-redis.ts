// The Redis that `slotpool up` runs for itself.
import { spawn } from "node:child_process";
import { createHash } from "node:crypto";
import { once } from "node:events";
import { lstat, mkdir, realpath } from "node:fs/promises";
import { connect } from "node:net";
import { join } from "node:path";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import type { Daemon, Logger } from "@slotpool/service";
import { rewriteAppendOnlyFile } from "./append-only-file.ts";

const READY = /ready to accept connections/i;
const KEPT_LOG_CHARACTERS = 2000;
/** The longest that a finished run's secrets stay on the disk while the pool is up. */
const REWRITE_INTERVAL_MS = 600_000;

/**
 * Ends Redis when our end of its input closes. That covers our being killed as well, which would
 * otherwise leave a server holding the data folder.
 */
const SUPERVISOR = `
command -v redis-server >/dev/null || exit 127
exec 3<&0
redis-server "$@" & redis=$!
{ read -r _ <&3; kill "$redis"; } >/dev/null 2>&1 &
wait "$redis"`;

/** Starts Redis on a private unix socket, with its data in `folder`. */
export async function startOwnRedis(
  folder: string,
  logger: Logger,
  onDeath: (error: Error) => void,
): Promise<Daemon & { url: string }> {
  await mkdir(folder, { recursive: true, mode: 0o700 });
  const socket = await socketPathFor(await realpath(folder));
  if (await answers(socket)) {
    throw new SlotpoolError(
      "conflict",
      `Another "slotpool up" is using ${folder}. Stop it, or choose another --data-dir.`,
    );
  }

  const settings = { port: "0", unixsocket: socket, dir: folder, appendonly: "yes", save: "" };
  const args = Object.entries(settings).flatMap(([name, value]) => [`--${name}`, value]);
  // Detached, so that Ctrl-C does not take Redis away before the daemons have closed.
  const child = spawn("sh", ["-c", SUPERVISOR, "sh", ...args], { detached: true });
  let log = "";
  const exited = once(child, "exit").then(([code]) => exitError(code, log));
  const ready = new Promise<undefined>((resolve) => {
    const hear = (chunk: Buffer): void => {
      if (READY.test(log + chunk)) resolve(undefined);
      log = (log + chunk).slice(-KEPT_LOG_CHARACTERS);
    };
    child.stdout.on("data", hear);
    child.stderr.on("data", hear);
  });
  const failure = await Promise.race([ready, exited]);
  if (failure) throw failure;

  void exited.then(onDeath);
  const dropOldSecrets = (): Promise<void> =>
    rewriteAppendOnlyFile(socket).catch((error: unknown) => {
      const fields = { folder, reason: messageOf(error) };
      logger.warn(fields, "cannot rewrite Redis's files, which may hold finished runs' secrets");
    });
  const timer = setInterval(dropOldSecrets, REWRITE_INTERVAL_MS);
  return {
    url: socket,
    async close(): Promise<void> {
      clearInterval(timer);
      if (child.exitCode === null) await dropOldSecrets();
      child.stdin.destroy();
      await exited;
    },
  };
}

function exitError(code: number | null, log: string): SlotpoolError {
  const install =
    process.platform === "darwin" ? "brew install redis" : "sudo apt-get install redis-server";
  return code === 127
    ? new SlotpoolError(
        "invalid_config",
        `redis-server is not on the PATH. Install it (${install}), or give --redis URL.`,
      )
    : new SlotpoolError("store_failed", `redis-server stopped. Its log ends:\n${log.trim()}`);
}

/** A socket's path holds about 100 bytes, which a data folder's may not leave room for. */
async function socketPathFor(folder: string): Promise<string> {
  const uid = process.getuid?.();
  const sockets = `/tmp/slotpool-${uid}`;
  await mkdir(sockets, { recursive: true, mode: 0o700 });
  const stats = await lstat(sockets);
  if (stats.uid !== uid || (stats.mode & 0o077) !== 0) {
    throw new SlotpoolError(
      "invalid_config",
      `${sockets} must be a folder that only you can open. Remove it, or give --redis URL.`,
    );
  }
  return join(sockets, `${createHash("sha256").update(folder).digest("hex").slice(0, 24)}.sock`);
}

function answers(socket: string): Promise<boolean> {
  const connection = connect(socket);
  return once(connection, "connect")
    .then(
      () => true,
      () => false,
    )
    .finally(() => connection.destroy());
}
