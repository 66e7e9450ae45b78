import { readFile } from "node:fs/promises";
import { type Finding, ok, warning } from "./finding.ts";

/** What the host itself is taken to need of each, and what each sandbox adds. */
const LIMITS = [
  { name: "fs.inotify.max_user_instances", base: 32, each: 2 },
  { name: "net.ipv4.neigh.default.gc_thresh3", base: 256, each: 2 },
  { name: "kernel.pty.max", base: 1024, each: 8 },
  { name: "kernel.pid_max", base: 8192, each: 256 },
];

export type ReadSetting = (name: string) => Promise<number | undefined>;

const readSetting: ReadSetting = (name) =>
  readFile(`/proc/sys/${name.replaceAll(".", "/")}`, "utf8").then(Number, () => undefined);

/** Finds nothing where the settings cannot be read, as on macOS. */
export async function checkKernel(slots: number, read = readSetting): Promise<Finding[]> {
  const values = await Promise.all(LIMITS.map(({ name }) => read(name)));
  if (values.every((value) => value === undefined)) return [];
  const findings = LIMITS.flatMap(({ name, base, each }, index) => {
    const [value, needed] = [values[index], base + each * slots];
    if (value === undefined || value >= needed) return [];
    const fix = `Run: sudo sysctl -w ${name}=${needed}`;
    return [warning("kernel", `${name} is ${value}, too low for ${slots} slots. ${fix}`)];
  });
  return findings.length > 0 ? findings : [ok("kernel", `Its limits allow for ${slots} slots.`)];
}
