import { readdirSync } from "node:fs";
import { join } from "node:path";
import { fileURLToPath } from "node:url";

/** @type {string} */
export const root = fileURLToPath(new URL("..", import.meta.url));

/**
 * Each workspace package's entry point, by name. The root package cannot depend on them (npm
 * rejects `workspace:*`), so the build and the tests find them through these aliases.
 * @type {Record<string, string>}
 */
export const aliases = Object.fromEntries(
  ["apps", "packages"].flatMap((group) =>
    readdirSync(join(root, group)).map((name) => [
      `@slotpool/${name}`,
      join(root, group, name, "src/index.ts"),
    ]),
  ),
);
