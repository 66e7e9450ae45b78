import { Agent } from "node:http";
import { Agent as TlsAgent } from "node:https";
import { messageOf, SlotpoolError } from "@slotpool/protocol";
import Docker from "dockerode";
import { abortable, Scope } from "../util/waits.ts";
import { connectionTo, findEngine } from "./address.ts";
import { type FeatureInfo, type Features, featuresOf } from "./features.ts";
import { opaque } from "./opaque.ts";

const CALL_TIMEOUT_MS = 120_000;
const CONNECT_TIMEOUT_MS = 20_000;
/** With the pauses between pings and between reports, a hung engine is known of within 10 s. */
const PING_TIMEOUT_MS = 5000;
/** Docker 20.10. */
const OLDEST_API_MINOR = 41;
/** The oldest that Docker 29.0 accepts. */
const PREFERRED_API_MINOR = 44;

/** A call that the engine refused, did not answer in time, or never received. */
export class EngineError extends SlotpoolError {
  /** The HTTP status, if the engine answered. */
  readonly status: number | undefined;
  /** Whether no connection could be made, which nothing in a sandbox can bring about. */
  readonly unreachable: boolean;
  /** What went wrong, without the engine's address. */
  readonly detail: string;

  constructor(address: string, action: string, cause: unknown) {
    const { statusCode, syscall } = cause as { statusCode?: number; syscall?: string };
    const detail = messageOf(cause)
      .replace(/^\(HTTP code \d+\) .*? - (?=\S)/, "")
      .trim()
      .slice(0, 600);
    super("engine_failed", `The Docker engine at ${address} could not ${action}: ${detail}`);
    this.status = statusCode;
    this.unreachable = syscall === "connect" || syscall === "getaddrinfo";
    this.detail = detail;
  }
}

export function hasStatus(error: unknown, status: number): boolean {
  return error instanceof EngineError && error.status === status;
}

export interface Host {
  cpus: number;
  memoryMiB: number;
  architecture: string;
  /** The engine's own clock, which may differ from ours. */
  nowMs: number;
}

export interface CallOptions {
  timeoutMs?: number;
  signal?: AbortSignal;
}

export class Engine {
  readonly address: string;
  readonly #docker: Docker;
  readonly #pinger: Engine;

  constructor(address: string, docker: Docker, pinger?: Engine) {
    this.#pinger = pinger ?? this;
    this.address = address;
    this.#docker = docker;
  }

  /** Makes one bounded call. Throws an `EngineError`, or the reason of the caller's signal. */
  async call<T>(
    action: string,
    request: (docker: Docker, abortSignal: AbortSignal) => Promise<T>,
    { timeoutMs = CALL_TIMEOUT_MS, signal }: CallOptions = {},
  ): Promise<T> {
    signal?.throwIfAborted();
    using scope = new Scope(signal).abortAfter(
      timeoutMs,
      () => new Error(`no answer in ${timeoutMs / 1000} s`),
    );
    try {
      return await abortable(request(this.#docker, scope.signal), scope.signal);
    } catch (error) {
      signal?.throwIfAborted();
      throw new EngineError(this.address, action, error);
    }
  }

  /** For the routes where dockerode's own method takes no signal. */
  get<T>(action: string, path: string, options?: CallOptions & { query?: object }): Promise<T> {
    return this.call(
      action,
      (docker, abortSignal) =>
        new Promise((resolve, reject) => {
          const request = {
            method: "GET",
            path,
            options: options?.query,
            abortSignal,
            statusCodes: { 200: true },
          };
          docker.modem.dial(request, (error, body) => (error ? reject(error) : resolve(body as T)));
        }),
      options,
    );
  }

  async ping(signal?: AbortSignal): Promise<void> {
    await this.#pinger.get("answer a ping", "/_ping", { timeoutMs: PING_TIMEOUT_MS, signal });
  }
}

interface Version {
  Version: string;
  ApiVersion: string;
  MinAPIVersion?: string;
  Arch: string;
}

/** Of the engine's `/info`, which takes it a while to gather. */
export interface EngineInfo extends FeatureInfo {
  Name: string;
  OperatingSystem: string;
  DefaultRuntime: string;
  SecurityOptions?: string[] | null;
  NCPU: number;
  MemTotal: number;
  SystemTime: string;
  DockerRootDir: string;
}

interface Connection {
  engine: Engine;
  host: Host;
  info: EngineInfo;
  features: Features;
  /** Where the engine keeps images and containers, unless it is on another machine. */
  dataFolder: string | undefined;
}

export async function connectEngine(dockerHost?: string): Promise<Connection> {
  const address = findEngine(dockerHost, process.env);
  // dockerode fills every key that is left out from DOCKER_HOST, which may name another engine.
  const unset = { host: undefined, ca: undefined, cert: undefined, key: undefined };
  const options = { ...unset, timeout: undefined, ...connectionTo(address) };
  try {
    // It keeps no connection open: an engine that is shutting down still answers on its old ones.
    const unpooled = {
      ...options,
      agent: opaque(options.protocol === "https" ? new TlsAgent() : new Agent()),
    };
    const unversioned = new Engine(address.host, new Docker(unpooled));
    const version = await unversioned.get<Version>("report its version", "/version", {
      timeoutMs: CONNECT_TIMEOUT_MS,
    });
    const docker = new Docker({ ...options, version: chooseApiVersion(version) });
    const engine = new Engine(address.host, docker, unversioned);
    const info = await engine.get<EngineInfo>("describe its host", "/info");
    const memoryMiB = Math.floor(info.MemTotal / 2 ** 20);
    const nowMs = Date.parse(info.SystemTime);
    const host = { cpus: info.NCPU, memoryMiB, architecture: version.Arch, nowMs };
    const dataFolder = options.socketPath ? info.DockerRootDir : undefined;
    return { engine, host, info, features: featuresOf(info), dataFolder };
  } catch (error) {
    const detail = error instanceof EngineError ? error.detail : messageOf(error);
    const fix = detail.includes("EACCES")
      ? "Add this user to the group that owns the socket, and log in again."
      : "Start Docker 20.10 or newer, or set DOCKER_HOST to an engine that is running.";
    throw new SlotpoolError(
      "engine_failed",
      `Cannot use the Docker engine at ${address.host}: ${detail}. ${fix}`,
    );
  }
}

export function chooseApiVersion(version: Omit<Version, "Arch">): string {
  const minorOf = (text: string | undefined): number => Number(text?.split(".")[1] ?? 0);
  const newest = minorOf(version.ApiVersion);
  if (newest < OLDEST_API_MINOR) {
    throw new Error(`its version (${version.Version ?? "not given"}) is too old`);
  }
  return `v1.${Math.max(minorOf(version.MinAPIVersion), Math.min(newest, PREFERRED_API_MINOR))}`;
}
