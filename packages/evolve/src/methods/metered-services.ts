import { existsSync } from "node:fs";
import { join } from "node:path";
import { readJson } from "../experiment/input.ts";
import { jsonText, writeJson } from "../files.ts";
import { sha256 } from "../python/values.ts";
import type { Cost } from "../run/environment.ts";
import { RUN_FORMAT_VERSION } from "../run/journal.ts";
import type { EditRequest, Message, Services } from "./method.ts";

/** One update's use of the model. Replies are kept, so an update that is redone is not paid twice. */
export class MeteredServices {
  /** In the order of asking, so that their sum does not depend on which reply came first. */
  readonly #costs: Cost[] = [];
  readonly #timesAsked = new Map<string, number>();

  constructor(
    private readonly services: Services,
    private readonly updateName: string,
    private readonly folder: string,
  ) {}

  readonly chat = async (messages: Message[]): Promise<string> => {
    const slot = this.#costs.push({}) - 1;
    const file = join(this.folder, `${this.#nameOf(messages)}.json`);
    if (!existsSync(file)) {
      const reply = await this.services.chat(messages);
      writeJson(file, { version: RUN_FORMAT_VERSION, messages, ...reply });
    }
    const { text, cost } = readJson(file, "the saved reply").value as { text: string; cost: Cost };
    this.#costs[slot] = cost;
    return text;
  };

  readonly edit = async (request: EditRequest): Promise<string | undefined> => {
    const slot = this.#costs.push({}) - 1;
    const key = `${this.updateName}.${this.#nameOf(request)}`;
    const { folder, cost } = await this.services.edit(key, request);
    this.#costs[slot] = cost;
    return folder;
  };

  /** `own` is what the method says that it spent besides. */
  costWith(own: Cost = {}): Cost {
    const total: Cost = {};
    for (const [key, amount] of [...this.#costs, own].flatMap(Object.entries)) {
      total[key] = (total[key] ?? 0) + amount;
    }
    return total;
  }

  /** The same question asked twice gets two answers. */
  #nameOf(request: unknown): string {
    const digest = sha256(jsonText(request)).slice(0, 12);
    const times = (this.#timesAsked.get(digest) ?? 0) + 1;
    this.#timesAsked.set(digest, times);
    return `${digest}-${times}`;
  }
}
