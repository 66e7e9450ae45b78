/** A JSON object whose fields nobody has checked. */
export type Fields = Record<string, unknown>;

export interface ToolDefinition {
  type: "function";
  function: { name: string; description: string; parameters: Fields };
}

export interface ChatRequest {
  messages: readonly Fields[];
  tools: readonly ToolDefinition[];
  maxTokens: number;
}

export interface Usage {
  promptTokens: number;
  completionTokens: number;
  cachedTokens: number;
}

export interface ToolCall {
  /** Empty if the server gave none. */
  id: string;
  name: string;
  argumentsText: string;
  /** Null if `argumentsText` is not a JSON object. */
  arguments: Fields | null;
  received: Fields;
}

/** One reply of the model, with each server's habits smoothed over. */
export interface Completion {
  content: string;
  reasoning: string;
  calls: ToolCall[];
  finishReason: string;
  usage: Usage | null;
  /** The message, and the body around it, as they came. */
  received: { message: Fields; body: Fields };
}

/** The ends of a call that are the agent's own result, and no failure of the server. */
export type ChatOutcome =
  | { kind: "completion"; completion: Completion }
  | { kind: "context_full"; detail: string }
  /** The server could not parse what the model wrote: now, or perhaps in an earlier turn. */
  | { kind: "unparsable"; detail: string; maybeHistory: boolean };
