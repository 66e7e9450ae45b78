import { basename, dirname, join } from "node:path";
import { fileURLToPath } from "node:url";

const here = dirname(fileURLToPath(import.meta.url));

/** The build puts this module in dist/ or dist/chunks/, and the console in dist/console/. */
export const CONSOLE_FOLDER = join(basename(here) === "chunks" ? dirname(here) : here, "console");
