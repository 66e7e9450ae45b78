// Calls the bare route as fast as it answers. Arguments: its URL, windows.
import { randomUUID } from "node:crypto";
import { Connection } from "./connection.ts";
import { CALLERS, printRates } from "./rates.ts";

const [url = "", windows] = process.argv.slice(2);
let calls = 0;

async function keepCalling(): Promise<never> {
  const server = new Connection(url);
  for (; ; calls++) await server.call("PUT", `/calls/${randomUUID()}`, { slots: 1 });
}

for (let caller = 0; caller < CALLERS; caller++) void keepCalling();
await printRates(Number(windows), () => calls);
