import { SlotpoolError } from "@slotpool/protocol";
import type { FastifyInstance } from "fastify";

export const MAX_JSON_DEPTH = 64;

const [QUOTE, BACKSLASH, OPEN_LIST, CLOSE_LIST, OPEN_TABLE, CLOSE_TABLE] = Buffer.from('"\\[]{}');

/** Refuses JSON that nests too deeply, before anything spends time or stack on it. */
export function checkNesting(json: string): void {
  let depth = 0;
  for (let at = 0; at < json.length; at++) {
    const code = json.charCodeAt(at);
    if (code === QUOTE) at = endOfString(json, at);
    else if (code === CLOSE_LIST || code === CLOSE_TABLE) depth--;
    else if ((code === OPEN_LIST || code === OPEN_TABLE) && ++depth > MAX_JSON_DEPTH) {
      throw new SlotpoolError(
        "too_large",
        `The body nests deeper than the limit of ${MAX_JSON_DEPTH} levels.`,
      );
    }
  }
}

function endOfString(json: string, start: number): number {
  for (let at = json.indexOf('"', start + 1); at !== -1; at = json.indexOf('"', at + 1)) {
    let backslashes = 0;
    while (json.charCodeAt(at - backslashes - 1) === BACKSLASH) backslashes++;
    if (backslashes % 2 === 0) return at;
  }
  return json.length;
}

export function parseJsonBodies(app: FastifyInstance): void {
  const parse = app.getDefaultJsonParser("error", "error");
  app.addContentTypeParser<string>(
    "application/json",
    { parseAs: "string" },
    (request, json, done) => {
      try {
        checkNesting(json);
      } catch (error) {
        return done(error as Error);
      }
      parse(request, json, done);
    },
  );
}
