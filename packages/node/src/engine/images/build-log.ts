import { ByteTail } from "../../util/byte-tail.ts";
import { fieldsOf } from "./protobuf.ts";

export const LOG_BYTES = 16 * 1024;
/** The steps in which BuildKit talks to a registry. */
const FETCH_STEP = /^(\[[^\]]*\] (load metadata for|FROM) |resolve image config|docker-image:)/;

/** Field numbers in BuildKit's control.proto. */
const STATUS = { vertexes: 1, logs: 3 };
const VERTEX = { digest: 1, name: 3, started: 5, completed: 6, error: 7 };
const VERTEX_LOG = { message: 4 };

/** A step of a build, and when it ran by the engine's clock. */
export interface BuildStep {
  name: string;
  fromMs: number;
  toMs: number;
}

/**
 * The end of a build's log, decoded from BuildKit's trace. dockerode's decoder keeps the whole log
 * in memory, and does not say which step failed.
 */
export class BuildLog {
  readonly #tail = new ByteTail(LOG_BYTES);
  readonly #steps = new Map<
    string,
    Omit<BuildStep, "toMs"> & { toMs?: number; seenAtMs: number }
  >();
  readonly #openedAtMs = performance.now();
  #fetchFailed = false;
  #stepFailed = false;

  /** Takes one `StatusResponse`. */
  push(status: Buffer): void {
    for (const [field, bytes] of fieldsOf(status)) {
      if (typeof bytes === "number") continue;
      if (field === STATUS.vertexes) this.#noteStep(new Map(fieldsOf(bytes)));
      const line = field === STATUS.logs && new Map(fieldsOf(bytes)).get(VERTEX_LOG.message);
      if (Buffer.isBuffer(line)) this.#tail.push(line);
    }
  }

  /** Whether the only steps that failed were fetching an image. */
  get onlyFetchFailed(): boolean {
    return this.#fetchFailed && !this.#stepFailed;
  }

  /** At or a little before the build's start, by the engine's clock. */
  get beganAtMs(): number {
    const [first] = this.#steps.values();
    return first ? Math.floor(first.fromMs - (first.seenAtMs - this.#openedAtMs)) : 0;
  }

  text(): string {
    return this.#tail.last().toString();
  }

  /** A step that has not ended counts as ending now. */
  steps(): BuildStep[] {
    return [...this.#steps.values()].map(({ name, fromMs, toMs, seenAtMs }) => ({
      name,
      fromMs,
      toMs: toMs ?? Math.ceil(fromMs + performance.now() - seenAtMs),
    }));
  }

  #noteStep(vertex: Map<number, Buffer | number>): void {
    const text = (field: number): string => vertex.get(field)?.toString() ?? "";
    const [digest, name, error] = [text(VERTEX.digest), text(VERTEX.name), text(VERTEX.error)];
    const fromMs = timeOf(vertex.get(VERTEX.started));
    if (fromMs !== undefined) {
      const known = this.#steps.get(digest);
      if (!known) this.#tail.push(Buffer.from(`=> ${name}\n`));
      const step = known ?? { name, fromMs, seenAtMs: performance.now() };
      this.#steps.set(digest, { ...step, toMs: timeOf(vertex.get(VERTEX.completed)) });
    }
    // When one step fails, those that ran beside it are cancelled.
    if (error === "" || error.endsWith("context canceled")) return;
    this.#tail.push(Buffer.from(`ERROR: ${error}\n`));
    if (FETCH_STEP.test(name)) this.#fetchFailed = true;
    else this.#stepFailed = true;
  }
}

function timeOf(timestamp: Buffer | number | undefined): number | undefined {
  if (!Buffer.isBuffer(timestamp)) return undefined;
  const fields = new Map(fieldsOf(timestamp));
  return Number(fields.get(1) ?? 0) * 1000 + Math.floor(Number(fields.get(2) ?? 0) / 1e6);
}
