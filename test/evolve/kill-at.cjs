// Preloaded into the command. KILL_AT is "after N PATTERN" or "during N PATTERN": the process is
// killed outright at its Nth write to a path that matches, once it is in place or half-way through.
const fs = require("node:fs");

const [when, count, pattern] = process.env.KILL_AT.split(" ");
let left = Number(count);
const isDue = (path) => new RegExp(pattern).test(String(path)) && --left === 0;

for (const name of when === "after" ? ["renameSync"] : ["writeFileSync", "appendFileSync"]) {
  const original = fs[name];
  fs[name] = (path, second, ...rest) => {
    if (!isDue(when === "after" ? second : path)) return original(path, second, ...rest);
    original(path, when === "after" ? second : second.slice(0, second.length / 2), ...rest);
    process.kill(process.pid, "SIGKILL");
  };
}
require("node:module").syncBuiltinESMExports();
