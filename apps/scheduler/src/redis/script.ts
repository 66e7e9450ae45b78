import { z } from "zod";
import { BOUNDS } from "../bounds.ts";
import adoption from "./lua/lib/adoption.lua?raw";
import base from "./lua/lib/base.lua?raw";
import epoch from "./lua/lib/epoch.lua?raw";
import keys from "./lua/lib/keys.lua?raw";
import leases from "./lua/lib/leases.lua?raw";
import line from "./lua/lib/line.lua?raw";
import runs from "./lua/lib/runs.lua?raw";
import slots from "./lua/lib/slots.lua?raw";

/** How far the pool's epoch must have come. Only the scripts that rebuild it need less than `open`. */
type Stage = "any" | "begun" | "open";

/** A Lua file behind the shared library, with the types of its arguments and reply. */
export interface Script<Args, Reply> {
  source: string;
  needs: Stage;
  /** Compiled at its first use. */
  readonly reply: z.ZodType<Reply>;
  /** Never set: it only carries the type. */
  args?: Args;
}

const bounds = `local BOUNDS = { ${Object.entries(BOUNDS)
  .map((pair) => pair.join(" = "))
  .join(", ")} }`;

const LIBRARY = [bounds, keys, base, epoch, line, slots, leases, runs, adoption].join("\n");

/**
 * ARGV[1] is the caller's store id, and each further one is the JSON of a call's arguments. The
 * reply is the JSON of a list, with an item for each call and then `leaseEnds`. Starting a script
 * costs more than most calls do, so a busy scheduler sends many at once.
 */
export function script<Args>(
  body: string,
  needs: Stage = "open",
): <Reply>(reply: z.ZodType<Reply>) => Script<Args, Reply> {
  const source = `${LIBRARY}
local refusal = refusalOf("${needs}", ARGV[1])
if refusal then return redis.error_reply(refusal) end
local function main()
${body}
end
local replies = {}
for i = 2, #ARGV do
  beginCall(ARGV[i])
  replies[i - 1] = main()
end
publishEvents()
replies[#ARGV] = leaseEnds
return cjson.encode(replies)`;
  return (reply) => {
    let compiled: typeof reply | undefined;
    return {
      source,
      needs,
      get reply() {
        compiled ??= z.compile(reply);
        return compiled;
      },
    };
  };
}

/** Lua has one kind of table, and writes an empty one as `{}`. */
export function list<T>(item: z.ZodType<T>): z.ZodType<T[]> {
  return z.preprocess((value) => (Array.isArray(value) ? value : []), z.array(item));
}
