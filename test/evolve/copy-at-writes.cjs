// Preloaded into the command. Half-way through each write under RUN_DIR, it copies that folder into
// COPIES_DIR. These writes are synchronous, so a copy is what a kill at that moment would leave.
const fs = require("node:fs");

const { RUN_DIR, COPIES_DIR } = process.env;
const filter = (path) => !path.endsWith("run.lock");
let count = 0;
let isBusy = false;

for (const name of ["writeFileSync", "appendFileSync"]) {
  const original = fs[name];
  fs[name] = (path, text, ...rest) => {
    if (isBusy || !String(path).startsWith(RUN_DIR)) return original(path, text, ...rest);
    isBusy = true;
    const half = Math.floor(text.length / 2);
    original(path, text.slice(0, half), ...rest);
    fs.cpSync(RUN_DIR, `${COPIES_DIR}/${++count}`, { recursive: true, filter });
    fs.appendFileSync(path, text.slice(half));
    isBusy = false;
  };
}
require("node:module").syncBuiltinESMExports();
