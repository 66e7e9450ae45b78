// The node API by hand. The SDK chooses its own ids, and stops calling once a lease has ended.
import { API_KEY_HEADER, type SlotGrant, type WireError } from "@slotpool/protocol";
import { IMAGE } from "../cluster/image.ts";
import { until } from "../util.ts";

const CALL_TIMEOUT_MS = 10_000;

export interface Answer {
  error?: WireError;
  /** Of a sandbox that was started. */
  id?: string;
  stdout: string;
}

export class NodeCalls {
  readonly #sent = new Set<string>();

  constructor(
    readonly grant: SlotGrant,
    private readonly apiKey: string,
  ) {}

  prepare(preparationId: string): Promise<Answer> {
    const image = { kind: "pull", reference: IMAGE };
    const request = { grant: this.grant, image, timeoutMs: CALL_TIMEOUT_MS };
    return this.#put(`preparations/${preparationId}`, request);
  }

  start(startId: string): Promise<Answer> {
    return this.#put(`starts/${startId}`, { grant: this.grant, spec: { image: IMAGE } });
  }

  exec(sandboxId: string, commandId: string, command: string): Promise<Answer> {
    return this.#put(`sandboxes/${sandboxId}/commands/${commandId}`, { command });
  }

  /** Sends the request again and again, under the same id, until the node answers. */
  #put(path: string, body: object): Promise<Answer> {
    const url = `${this.grant.nodeUrl}/v1/${path}`;
    return until(`an answer to PUT ${url}`, async () => {
      const isRepeat = this.#sent.has(path);
      this.#sent.add(path);
      const reply = await fetch(isRepeat ? `${url}?repeat=true` : url, {
        method: "PUT",
        headers: { [API_KEY_HEADER]: this.apiKey, "content-type": "application/json" },
        body: JSON.stringify(body),
        signal: AbortSignal.timeout(CALL_TIMEOUT_MS),
      });
      const lines = (await reply.text())
        .split("\n")
        .filter(Boolean)
        .map((line) => JSON.parse(line));
      const output = lines.filter(({ stream }) => stream === "stdout");
      const stdout = output.map(({ base64 }) => Buffer.from(base64, "base64")).join("");
      const last = lines.at(-1);
      return reply.status !== 503 && last && !last.stream && { ...last, stdout };
    });
  }
}
