import { ByteTail } from "../util/byte-tail.ts";

const LOG_BYTES = 16 * 1024;
/** The steps in which BuildKit talks to a registry. */
const FETCH_STEP = /^(\[[^\]]*\] (load metadata for|FROM) |resolve image config|docker-image:)/;

/** Field numbers in BuildKit's control.proto. */
const STATUS = { vertexes: 1, logs: 3 };
const VERTEX = { digest: 1, name: 3, started: 5, error: 7 };
const VERTEX_LOG = { message: 4 };

/**
 * The end of a build's log, decoded from BuildKit's trace. dockerode's decoder keeps the whole log
 * in memory, and does not say which step failed.
 */
export class BuildLog {
  readonly #tail = new ByteTail(LOG_BYTES);
  readonly #announced = new Set<string>();
  #fetchFailed = false;
  #stepFailed = false;

  /** Takes one `StatusResponse`. */
  push(status: Buffer): void {
    for (const [field, bytes] of fieldsOf(status)) {
      if (field === STATUS.vertexes) this.#noteStep(new Map(fieldsOf(bytes)));
      if (field === STATUS.logs) {
        this.#tail.push(new Map(fieldsOf(bytes)).get(VERTEX_LOG.message) ?? Buffer.alloc(0));
      }
    }
  }

  /** Whether the only steps that failed were fetching an image. */
  get onlyFetchFailed(): boolean {
    return this.#fetchFailed && !this.#stepFailed;
  }

  text(): string {
    return this.#tail.last().toString();
  }

  #noteStep(vertex: Map<number, Buffer>): void {
    const text = (field: number): string => vertex.get(field)?.toString() ?? "";
    const [digest, name, error] = [text(VERTEX.digest), text(VERTEX.name), text(VERTEX.error)];
    if (vertex.has(VERTEX.started) && !this.#announced.has(digest)) {
      this.#announced.add(digest);
      this.#tail.push(Buffer.from(`=> ${name}\n`));
    }
    // When one step fails, those that ran beside it are cancelled.
    if (error === "" || error.endsWith("context canceled")) return;
    this.#tail.push(Buffer.from(`ERROR: ${error}\n`));
    if (FETCH_STEP.test(name)) this.#fetchFailed = true;
    else this.#stepFailed = true;
  }
}

/** The length-delimited fields of a protobuf message whose other fields are all varints. */
function* fieldsOf(message: Buffer): Generator<[number, Buffer]> {
  let offset = 0;
  const varint = (): number => {
    let value = 0;
    for (let scale = 1; ; scale *= 128) {
      const byte = message[offset++] ?? 0;
      value += (byte & 127) * scale;
      if (byte < 128) return value;
    }
  };
  while (offset < message.length) {
    const tag = varint();
    const length = varint();
    if (tag % 8 !== 2) continue;
    yield [Math.floor(tag / 8), message.subarray(offset, offset + length)];
    offset += length;
  }
}
