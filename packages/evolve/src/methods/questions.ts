import { hasCause } from "@slotpool/protocol";
import { z } from "zod";
import type { Fields } from "../experiment/input.ts";
import type { Message, UpdateContext, UpdateResult } from "./method.ts";

const PARSE_TRIES = 3;
const NO_JSON = "The update model gave no usable JSON.";

/** One update's questions to the model, and a count of those that came to nothing. */
export class Questions {
  #unusable = 0;
  #overflows = 0;

  /** `remedy` says how to make the method's prompts shorter. */
  constructor(
    private readonly context: UpdateContext,
    private readonly remedy: string,
  ) {}

  /** The reply without its thinking. Undefined if the prompt is too long for the model. */
  async text(messages: Message[]): Promise<string | undefined> {
    try {
      return (await this.context.chat(messages)).replace(/^.*<\/think>/s, "").trim();
    } catch (error) {
      if (!hasCause(error, "too_large")) throw error;
      this.#overflows++;
      return undefined;
    }
  }

  /** Undefined also if the model gives no JSON of that shape, though it is told what was wrong. */
  async json<T extends z.ZodType>(
    schema: T,
    messages: Message[],
  ): Promise<z.output<T> | undefined> {
    let correction: Message[] = [];
    for (let tries = 0; tries < PARSE_TRIES; tries++) {
      const reply = await this.text([...messages, ...correction]);
      if (reply === undefined) return undefined;
      const parsed = schema.safeParse(jsonIn(reply));
      if (parsed.success) return parsed.data;
      const problem = z.prettifyError(parsed.error);
      correction = [
        { role: "assistant", content: reply || "(nothing)" },
        {
          role: "user",
          content: `That is not the JSON asked for:\n${problem}\nSend the JSON alone.`,
        },
      ];
    }
    this.#unusable++;
    return undefined;
  }

  /** Questions that came to nothing make an update an error only if it learned nothing else. */
  resultWith(own: Fields, hasLearned: boolean): UpdateResult {
    const metrics = {
      ...own,
      num_unusable_replies: this.#unusable,
      num_overflows: this.#overflows,
    };
    const overflow =
      `The update model's context was too small for ${this.#overflows} of the prompts. ` +
      `Serve it with a longer context, or ${this.remedy}.`;
    const problem = [this.#overflows > 0 && overflow, this.#unusable > 0 && NO_JSON]
      .filter(Boolean)
      .join(" ");
    if (problem === "") return { metrics };
    if (hasLearned) return { metrics, logs: { warning: problem } };
    return { metrics, status: "error", logs: { error: problem } };
  }
}

/** Models wrap JSON in fences and in prose. */
function jsonIn(reply: string): unknown {
  const fenced = [...reply.matchAll(/```(?:json)?\n(.*?)```/gs)].map(([, body = ""]) => body);
  const braced = reply.slice(reply.indexOf("{"), reply.lastIndexOf("}") + 1);
  for (const text of [reply, ...fenced.reverse(), braced]) {
    try {
      return JSON.parse(text);
    } catch {
      // The next form may be the one.
    }
  }
  return undefined;
}
