import { readFile } from "node:fs/promises";
import { join } from "node:path";
import { SlotpoolError } from "@slotpool/protocol";
import type { Server } from "./server.ts";

const FILES = [
  ["/", "index.html", "text/html"],
  ["/console.js", "main.js", "text/javascript"],
  ["/console.css", "main.css", "text/css"],
] as const;

const HEADERS = {
  "content-security-policy":
    "default-src 'self'; img-src 'self' data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
  "x-content-type-options": "nosniff",
  "cache-control": "no-cache",
};

/** The page holds no data, so it needs no key. It asks for one to call the API with. */
export function serveConsole(app: Server, folder: string): void {
  const options = { config: { hasOwnKeyPolicy: true, isPublic: true }, schema: { hide: true } };
  for (const [path, name, type] of FILES) {
    app.get(path, options, async (_request, reply) => {
      const content = await readFile(join(folder, name)).catch(() => {
        throw new SlotpoolError("not_found", "The console is missing. Install slotpool again.");
      });
      return reply.headers(HEADERS).type(`${type}; charset=utf-8`).send(content);
    });
  }
}
