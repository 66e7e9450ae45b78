import type { Readable } from "node:stream";
import type Docker from "dockerode";
import { MAX_TIMER_MS, Scope } from "../../util/waits.ts";
import { type Engine, EngineError } from "../engine.ts";
import { jsonLines } from "../json-lines.ts";

export interface Request {
  /** POST by default. */
  method?: string;
  /** Ends in `?` if there are options. */
  path: string;
  options?: object;
  headers?: Record<string, string | string[]>;
  file?: Readable;
  authconfig?: object;
  isStream?: boolean;
  hijack?: boolean;
}

export interface Progress {
  id?: string;
  status?: string;
  stream?: string;
  aux?: unknown;
  error?: string;
  errorDetail?: { message?: string };
}

/** For `Engine.call`. dockerode's own methods take no signal, or put credentials in a body. */
export function dial<T>(request: Request): (docker: Docker, signal: AbortSignal) => Promise<T> {
  return (docker, abortSignal) =>
    new Promise((resolve, reject) => {
      const whole = {
        method: "POST",
        ...request,
        abortSignal,
        statusCodes: { 200: true, 201: true },
      };
      docker.modem.dial(whole, (error, reply) => (error ? reject(error) : resolve(reply as T)));
    });
}

/** Reads a request's progress to its end. Returns the failure that the engine reported. */
export async function follow(
  engine: Engine,
  action: string,
  request: Request,
  signal: AbortSignal,
  onProgress?: (progress: Progress) => void,
): Promise<string | undefined> {
  using scope = new Scope(signal);
  try {
    const send = dial<Readable>({ ...request, isStream: true });
    const stream = await engine.call(action, send, { signal, timeoutMs: MAX_TIMER_MS });
    let failure: string | undefined;
    for await (const progress of jsonLines<Progress>(stream, scope.signal)) {
      failure ??= progress.errorDetail?.message ?? progress.error;
      onProgress?.(progress);
    }
    return failure?.slice(-2000);
  } catch (error) {
    signal.throwIfAborted();
    if (!(error instanceof EngineError)) throw new EngineError(engine.address, action, error);
    if (error.status === undefined) throw error;
    return error.detail;
  }
}
