import { createHash } from "node:crypto";
import { existsSync, readFileSync } from "node:fs";
import { homedir, userInfo } from "node:os";
import { join } from "node:path";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import { z } from "zod";

const DEFAULT_HOST = "unix:///var/run/docker.sock";

export interface EngineAddress {
  host: string;
  /** Set if the engine speaks TLS: the folder that may hold ca.pem, cert.pem and key.pem. */
  tlsFolder?: string;
}

export interface Connection {
  protocol: "http" | "https" | "ssh";
  socketPath?: string;
  host?: string;
  port?: number;
  username?: string;
  sshOptions?: { agent?: string };
  ca?: Buffer;
  cert?: Buffer;
  key?: Buffer;
}

const ClientConfig = z.object({ currentContext: z.string().optional() });
const ContextMeta = z.object({ Endpoints: z.object({ docker: z.object({ Host: z.string() }) }) });

/** Picks the engine as the docker command does. */
export function findEngine(dockerHost: string | undefined, env: NodeJS.ProcessEnv): EngineAddress {
  const configFolder = env.DOCKER_CONFIG || join(homedir(), ".docker");
  const host = dockerHost || env.DOCKER_HOST;
  if (host) {
    const tls = env.DOCKER_TLS_VERIFY || env.DOCKER_TLS;
    return tls ? { host, tlsFolder: env.DOCKER_CERT_PATH || configFolder } : { host };
  }
  const context = env.DOCKER_CONTEXT || currentContext(configFolder);
  return context && context !== "default"
    ? contextAddress(configFolder, context)
    : { host: DEFAULT_HOST };
}

function currentContext(configFolder: string): string | undefined {
  const file = join(configFolder, "config.json");
  return existsSync(file) ? readJson(file, ClientConfig).currentContext : undefined;
}

function contextAddress(configFolder: string, name: string): EngineAddress {
  const id = createHash("sha256").update(name).digest("hex");
  const meta = readJson(join(configFolder, "contexts", "meta", id, "meta.json"), ContextMeta);
  const host = meta.Endpoints.docker.Host;
  const tlsFolder = join(configFolder, "contexts", "tls", id, "docker");
  return existsSync(tlsFolder) ? { host, tlsFolder } : { host };
}

function readJson<T>(file: string, schema: z.ZodType<T>): T {
  try {
    return schema.parse(JSON.parse(readFileSync(file, "utf8")));
  } catch (error) {
    throw new SlotpoolError(
      "engine_failed",
      `Cannot read the Docker context from ${file}: ${messageOf(error)}. ` +
        "Pick one with `docker context use`, or set DOCKER_HOST.",
    );
  }
}

export function connectionTo({ host, tlsFolder }: EngineAddress): Connection {
  if (/^unix:\/\/./.test(host)) {
    return { protocol: "http", socketPath: host.slice("unix://".length) };
  }
  const text = host.includes("://") ? host : `tcp://${host}`;
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.hostname && url.protocol === "ssh:") {
    return {
      protocol: "ssh",
      host: url.hostname,
      port: Number(url.port || 22),
      username: decodeURIComponent(url.username) || userInfo().username,
      sshOptions: { agent: process.env.SSH_AUTH_SOCK },
    };
  }
  if (url?.hostname && url.protocol === "tcp:") {
    const port = Number(url.port || (tlsFolder === undefined ? 2375 : 2376));
    return tlsFolder === undefined
      ? { protocol: "http", host: url.hostname, port }
      : { protocol: "https", host: url.hostname, port, ...readKeys(tlsFolder) };
  }
  throw new SlotpoolError(
    "engine_failed",
    `"${host}" is not the address of a Docker engine. ` +
      "Set DOCKER_HOST to unix:///PATH, tcp://HOST:PORT or ssh://USER@HOST.",
  );
}

function readKeys(folder: string): Pick<Connection, "ca" | "cert" | "key"> {
  const read = (name: string): Buffer | undefined =>
    existsSync(join(folder, name)) ? readFileSync(join(folder, name)) : undefined;
  return { ca: read("ca.pem"), cert: read("cert.pem"), key: read("key.pem") };
}
