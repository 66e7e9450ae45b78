import type { ModelConfig } from "@slotpool/protocol";
import type { ChatRequest, Fields } from "./chat.ts";
import { objectOf, withoutNulls } from "./json.ts";

const DEFAULT_AZURE_VERSION = "2024-10-21";
const MAX_QUOTE_CHARACTERS = 500;

/** Where a model is, and how its dialect wants to be asked. */
export class Endpoint {
  /** For messages: without any password or query that the configured URL has. */
  readonly address: string;
  private readonly apiKey: string | undefined;

  constructor(
    readonly model: ModelConfig,
    apiKey: string | undefined,
  ) {
    const { origin, pathname } = new URL(model.url);
    this.address = origin + pathname.replace(/\/+$/, "");
    this.apiKey = apiKey?.trim() || undefined;
  }

  url(route: "chat/completions" | "models"): URL {
    const { dialect, name, apiVersion, url: configured } = this.model;
    let root = this.address.replace(/\/chat\/completions$/, "");
    const query = new URL(configured).searchParams;
    // Azure's newer `/openai/v1` root is laid out as OpenAI's is.
    if (dialect === "azure" && !root.endsWith("/openai/v1")) {
      root = `${root.replace(/\/openai(\/deployments\/[^/]+)?$/, "")}/openai`;
      if (route !== "models") root += `/deployments/${encodeURIComponent(name)}`;
      query.set("api-version", apiVersion || query.get("api-version") || DEFAULT_AZURE_VERSION);
    }
    const url = new URL(`${root}/${route}`);
    url.search = query.toString();
    return url;
  }

  headers(): Record<string, string> {
    const headers: Record<string, string> = { "content-type": "application/json" };
    if (this.apiKey === undefined) return headers;
    return this.model.dialect === "azure"
      ? { ...headers, "api-key": this.apiKey }
      : { ...headers, authorization: `Bearer ${this.apiKey}` };
  }

  body({ messages, tools, maxTokens }: ChatRequest): Fields {
    const body: Fields = {
      ...withoutNulls(this.model.parameters),
      model: this.model.name,
      messages,
      tools: tools.length > 0 ? tools : undefined,
    };
    if (body.max_tokens === undefined && body.max_completion_tokens === undefined) {
      body[this.isHostedByOpenAi() ? "max_completion_tokens" : "max_tokens"] = maxTokens;
    }
    if (body.stream) {
      body.stream_options = { include_usage: true, ...objectOf(body.stream_options) };
    }
    return body;
  }

  /** A server's words made fit for a message: short, on one line and without the key. */
  quote(text: string): string {
    let safe = text;
    if (this.apiKey !== undefined) {
      const inJson = JSON.stringify(this.apiKey).slice(1, -1);
      const forms = [inJson.replaceAll("/", "\\/"), inJson, encodeURIComponent(this.apiKey)];
      for (const form of new Set([...forms, this.apiKey])) safe = safe.replaceAll(form, "***");
    }
    return safe
      .slice(0, MAX_QUOTE_CHARACTERS)
      .replace(/[\s\p{Cc}]+/gu, " ")
      .trim();
  }

  /** These refuse `max_tokens` for their reasoning models; many others know nothing else. */
  private isHostedByOpenAi(): boolean {
    const { hostname } = new URL(this.address);
    return (
      this.model.dialect === "azure" || /(^|\.)(api\.openai|openai\.azure)\.com$/.test(hostname)
    );
  }
}
