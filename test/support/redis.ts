import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { onFreePorts, startServer, type TestServer } from "./servers.ts";

export interface TestRedis extends TestServer {
  /** Plain, and with no password, whatever the options. */
  url: string;
  port: number;
}

export interface TestRedisOptions {
  /** Lines of redis.conf, or of sentinel.conf. */
  config?: string[];
  sentinel?: boolean;
  /** Paths of PEM files. With them it speaks only TLS. */
  tls?: { ca: string; cert: string; key: string };
  /** For a Redis that comes back where another was. */
  port?: number;
}

/** A real redis-server on a free loopback port, which keeps nothing on disk. */
export function startRedis(options: TestRedisOptions = {}): Promise<TestRedis> {
  return onFreePorts(1, async ([freePort]) => {
    const port = options.port ?? (freePort as number);
    const argsFor = (folder: string): string[] => {
      const file = join(folder, "redis.conf");
      writeFileSync(file, `${configOf(port, options).join("\n")}\n`);
      return options.sentinel ? [file, "--sentinel"] : [file];
    };
    const server = await startServer("redis-server", argsFor, /Ready to accept|\+monitor master/);
    return { ...server, url: `redis://127.0.0.1:${port}`, port };
  });
}

function configOf(port: number, { config = [], sentinel, tls }: TestRedisOptions): string[] {
  const listening = tls
    ? [
        "port 0",
        `tls-port ${port}`,
        `tls-ca-cert-file "${tls.ca}"`,
        `tls-cert-file "${tls.cert}"`,
        `tls-key-file "${tls.key}"`,
        "tls-replication yes",
      ]
    : [`port ${port}`];
  return ["bind 127.0.0.1", ...listening, ...(sentinel ? [] : ['save ""']), ...config];
}
