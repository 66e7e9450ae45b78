// Child processes that end with their row.
import { type ChildProcess, execFile, spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync, closeSync, openSync, readFileSync } from "node:fs";
import { type AddressInfo, connect, createServer } from "node:net";
import { dirname, join } from "node:path";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { until } from "./measure.ts";
import type { Context } from "./row.ts";

/** `launch.mjs` bundles the benchmark into a folder of the checkout's `.cache/`. */
const BUNDLE = dirname(fileURLToPath(import.meta.url));
export const ROOT = join(BUNDLE, "../..");

/** No key, endpoint or `SLOTPOOL_*` setting in the environment reaches what is measured. */
const INHERITED = /^(PATH|HOME|TMPDIR|LANG|DOCKER_\w+|XDG_RUNTIME_DIR)$/;
const COMMAND_TIMEOUT_MS = 600_000;
const STOP_TIMEOUT_MS = 120_000;

export type Argv = readonly [string, ...string[]];

export function childEnvironment(added: Record<string, string> = {}): NodeJS.ProcessEnv {
  const inherited = Object.entries(process.env).filter(([name]) => INHERITED.test(name));
  return { ...Object.fromEntries(inherited), ...added };
}

/** Runs a short command to its end, and returns what it printed. Throws unless it succeeds. */
export async function output([program, ...args]: Argv): Promise<string> {
  const options = { env: childEnvironment(), timeout: COMMAND_TIMEOUT_MS };
  return (await promisify(execFile)(program, args, options)).stdout.trim();
}

/** A value that scripts/bench provides, such as where it installed a peer. */
export function provided(name: string): string {
  const value = process.env[name];
  if (!value) throw new Error(`${name} is not set. Run the benchmark with scripts/bench.`);
  return value;
}

export interface Child {
  name: string;
  pid: number;
  process: ChildProcess;
  /** All that it has printed so far, which is also in NAME.log in the row's folder. */
  log(): string;
  /** Resolves once it exits with code 0. Otherwise rejects, with the end of its log. */
  finished(): Promise<void>;
  /** Polls like `until`, but fails at once if it exits. */
  until<T>(what: string, condition: () => T | Promise<T>): Promise<NonNullable<T>>;
  /** Interrupts it, and waits for its exit. Safe to repeat. */
  stop(): Promise<void>;
}

export interface ChildOptions {
  env?: Record<string, string>;
  /** By default, the row's folder. */
  cwd?: string;
  /** Leaves its input and output as pipes. Only its errors are logged. */
  piped?: boolean;
}

export function startChild(
  context: Context,
  name: string,
  [program, ...args]: Argv,
  { env, cwd = context.folder, piped = false }: ChildOptions = {},
): Child {
  const logPath = join(context.folder, `${name}.log`);
  const logFile = openSync(logPath, "a");
  const child = spawn(program, args, {
    cwd,
    env: childEnvironment(env),
    stdio: piped ? ["pipe", "pipe", logFile] : ["ignore", logFile, logFile],
    // Out of Ctrl-C's reach, so that the row stops clients before their servers.
    detached: true,
  });
  closeSync(logFile);
  let status: string | number | undefined;
  const exited = once(child, "exit").then(
    ([code, signal]) => {
      status = code ?? signal;
    },
    (error: Error) => {
      appendFileSync(logPath, error.message);
      status = "not started";
    },
  );
  const log = (): string => readFileSync(logPath, "utf8");
  const failure = (): Error =>
    new Error(`${name} exited (${status}). Its log ends:\n${log().slice(-3000)}`);
  const stop = async (): Promise<void> => {
    child.kill("SIGINT");
    const timer = setTimeout(() => child.kill("SIGKILL"), STOP_TIMEOUT_MS);
    await exited;
    clearTimeout(timer);
  };
  context.defer(stop);
  return {
    name,
    pid: child.pid ?? -1,
    process: child,
    log,
    stop,
    finished: async () => {
      await exited;
      if (status !== 0) throw failure();
    },
    until: (what, condition) =>
      until(what, () => {
        if (status !== undefined) throw failure();
        return condition();
      }),
  };
}

export function profilingFlags(folder: string | undefined, name: string): string[] {
  return folder
    ? ["--cpu-prof", `--cpu-prof-dir=${folder}`, `--cpu-prof-name=${name}.cpuprofile`]
    : [];
}

function nodeArgv({ profileFolder }: Context, name: string, args: readonly string[]): Argv {
  return [process.execPath, ...profilingFlags(profileFolder, name), ...args];
}

/** Runs the built `slotpool` command. */
export function startSlotpool(
  context: Context,
  name: string,
  args: readonly string[],
  options?: ChildOptions,
): Child {
  const argv = nodeArgv(context, name, [join(ROOT, "dist/cli.js"), ...args]);
  return startChild(context, name, argv, options);
}

/** For bench/pool/nodes.program.ts, `path` is "pool/nodes". */
export const programPath = (path: string): string => join(BUNDLE, `${path}.program.mjs`);

/** Runs a `*.program.ts` file of bench/, named as for `programPath`. */
export function startProgram(
  context: Context,
  name: string,
  path: string,
  args: readonly string[],
  options?: ChildOptions,
): Child {
  const argv = nodeArgv(context, name, [programPath(path), ...args]);
  return startChild(context, name, argv, options);
}

export async function freePort(): Promise<number> {
  const probe = createServer().listen(0, "127.0.0.1");
  await once(probe, "listening");
  const { port } = probe.address() as AddressInfo;
  await once(probe.close(), "close");
  return port;
}

/** Waits until the child accepts connections on its loopback port. */
export async function listening(child: Child, port: number): Promise<void> {
  await child.until(`${child.name} to listen`, () => {
    const socket = connect(port, "127.0.0.1");
    return once(socket, "connect")
      .then(
        () => true,
        () => false,
      )
      .finally(() => socket.destroy());
  });
}
