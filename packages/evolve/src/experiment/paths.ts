import { existsSync } from "node:fs";
import { dirname, join, resolve } from "node:path";
import { invalid } from "./input.ts";

export type Variables = Readonly<Record<string, string | undefined>>;

export const ANCHOR_VARIABLES = {
  repo: "SEAGYM_REPO_ROOT",
  data: "SEAGYM_DATA_ROOT",
  results: "SEAGYM_RESULTS_ROOT",
} as const;

/** Fills in `$NAME` and `${NAME}`. `where` names the setting, for a message. */
export function expand(text: string, env: Variables, where: string): string {
  return text.replace(/\$\{([^}]+)\}|\$([A-Za-z_]\w*)/g, (_match, braced, bare) => {
    const name: string = braced ?? bare;
    const value = env[name];
    if (value !== undefined) return value;
    throw invalid(`${where} reads the variable ${name}, which is not set. Export it.`);
  });
}

/** The nearest folder, from `folder` up, that is the root of a git checkout or of a project. */
export function checkoutAround(folder: string): string | undefined {
  if ([".git", "pyproject.toml"].some((sign) => existsSync(join(folder, sign)))) return folder;
  return dirname(folder) === folder ? undefined : checkoutAround(dirname(folder));
}

/** Resolves a path that may have variables and an anchor. A relative one starts at `folder`. */
export function resolvePath(text: string, folder: string, env: Variables, where: string): string {
  const path = expand(text, env, where);
  const [, anchor, rest = ""] = /^(\w+):\/\/(.*)$/s.exec(path) ?? [];
  if (anchor === undefined) return resolve(folder, path);
  const [, variable] = Object.entries(ANCHOR_VARIABLES).find(([name]) => name === anchor) ?? [];
  if (variable === undefined) {
    throw invalid(`${where} starts with ${anchor}://. Use repo://, data://, results:// or a path.`);
  }
  const root = env[variable] || (anchor === "repo" ? checkoutAround(folder) : undefined);
  if (root) return resolve(join(expand(root, env, variable), rest));
  throw invalid(
    `${where} starts with ${anchor}://, but ${variable} is not set. Export it, or put it in ./.env.`,
  );
}
