import { posix } from "node:path";
import { SYSTEM_PATH, shellQuote, type Variables } from "@slotpool/protocol";
import findProgram from "./find-program.sh?raw";

/** Linux refuses an argument of 128 KiB. */
const MAX_ARGUMENT_BYTES = 120_000;
const SHELL_NAME = /^[A-Za-z_]\w*$/;

/** What a sandbox's processes get unless they say otherwise. */
export interface Defaults {
  workdir: string;
  env: Variables;
}

export interface Launch {
  command: string;
  cwd?: string;
  env?: Variables;
  mergeStderr?: boolean;
}

/** A script as it is sent. In an argument, the words of its comments would match `pkill -f`. */
export function withoutComments(script: string): string {
  return script.replace(/^\s*#.*\n/gm, "");
}

export const FIND_PROGRAM = `_sp_path=${SYSTEM_PATH}\n${withoutComments(findProgram)}`;

/** Shell text that replaces the shell with the command. It needs `FIND_PROGRAM`. */
export function launchScript(launch: Launch, defaults: Defaults): string {
  const isPlain = ([name]: [string, string]): boolean => SHELL_NAME.test(name);
  const assignment = ([name, value]: [string, string]): string => shellQuote(`${name}=${value}`);
  const exported = Object.entries(launch.env ?? {}).filter(isPlain);
  // dash drops variables with names such as `a.b`, the image's too, so env has to set them again.
  const odd = Object.entries({ ...defaults.env, ...launch.env }).filter((entry) => !isPlain(entry));
  return [
    launch.mergeStderr ? "exec 2>&1" : "",
    "_sp_find bash || _sp_found=/bin/sh",
    `set -- "$_sp_found" -c ${shellQuote(launch.command)} "\${_sp_found##*/}"`,
    odd.length > 0
      ? `_sp_find env && set -- "$_sp_found" -- ${odd.map(assignment).join(" ")} "$@"`
      : "",
    `cd ${shellQuote(posix.resolve(defaults.workdir, launch.cwd ?? "."))} || exit 1`,
    "unset OLDPWD",
    ...exported.map((entry) => `export ${assignment(entry)}`),
    `exec \${_sp_setsid:+"$_sp_setsid"} "$@"`,
  ].join("\n");
}

/** What is written to a shell that has read shell.sh, to have it run one command. */
export function runScript(launch: Launch, defaults: Defaults, mark: string): string {
  const fits = Buffer.byteLength(launch.command) <= MAX_ARGUMENT_BYTES;
  const command = fits ? launch.command : ". /dev/fd/9";
  const input = fits ? "" : ` 9<<'${mark}'\n${launch.command}\n${mark}`;
  const definition = `_sp_launch() {\n${launchScript({ ...launch, command }, defaults)}\n}`;
  return `${definition}\n_sp_run '${mark}'${input}\n`;
}
