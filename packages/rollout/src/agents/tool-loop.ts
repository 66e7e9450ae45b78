import { hasCause, type TerminationReason, type ToolLoopConfig } from "@slotpool/protocol";
import type { ChatOutcome, Completion, ToolCall } from "../model/chat.ts";
import { ReplyTooLong } from "../model/exchange.ts";
import { ModelClient } from "../model/model-client.ts";
import { Notes } from "../tools/notes.ts";
import { withNote } from "../tools/plain-text.ts";
import { Shells } from "../tools/shells.ts";
import { Toolbox } from "../tools/toolbox.ts";
import { unlessAborted } from "../tools/waiting.ts";
import { AgentClock } from "./agent-clock.ts";
import type { AgentContext } from "./context.ts";
import { Conversation } from "./conversation.ts";
import { firstMessageOf, systemPromptOf } from "./prompts.ts";
import type { CallRecord, Transcript } from "./transcript.ts";

const MAX_PARSE_ERRORS = 3;
/** However short the agent's limit, a server has this long to answer before it is to blame. */
const MIN_SILENCE_MS = 10_000;

const INVALID_ARGUMENTS =
  "Error: The arguments are not a valid JSON object, so the call was not run. Send it again; " +
  "if it was cut off, in smaller parts.";
const STRAY_CALL = "Error: A <tool_call> block in your message was malformed, and was not run.";

/** Asks the model, runs the tools that it calls, and goes on until it calls none. */
export class ToolLoop {
  private readonly clock: AgentClock;
  private readonly model: ModelClient;
  private readonly shells: Shells;
  private readonly toolbox: Toolbox;
  private readonly conversation: Conversation;

  constructor(
    private readonly config: ToolLoopConfig,
    private readonly context: AgentContext,
    private readonly transcript: Transcript,
  ) {
    this.clock = new AgentClock(context.timeLimitMs, () => context.sandbox.awayMs());
    this.model = new ModelClient(config.model, context.modelApiKey);
    this.shells = new Shells(context.sandbox, context.task.agentUser);
    const notes = new Notes(transcript.notes);
    this.toolbox = new Toolbox(config.tools, { shells: this.shells, notes });
    this.conversation = new Conversation(this.toolbox.definitions, config.verbatimHistory);
  }

  async run(): Promise<TerminationReason> {
    this.transcript.tools = this.toolbox.definitions;
    this.say("system", systemPromptOf(this.config));
    this.say("user", firstMessageOf(this.config, this.context.task.instruction));

    let reason = this.limitReached();
    while (reason === undefined) reason = (await this.takeTurn()) ?? this.limitReached();
    if (reason !== "step_timeout" && !this.clock.expired) return reason;
    await unlessAborted(this.shells.killBlocking(), this.context.signal);
    return "step_timeout";
  }

  private say(role: "system" | "user", content: string): void {
    this.conversation.add({ role, content });
    this.transcript.add({ source: role, message: content });
  }

  private limitReached(): TerminationReason | undefined {
    const { maxTurns, maxTotalTokens, maxCompletionTokens } = this.config;
    const { turns, parseErrors } = this.transcript.counts;
    if (this.clock.expired) return "step_timeout";
    if (parseErrors >= MAX_PARSE_ERRORS) return "max_parse_errors";
    if (turns >= maxTurns) return "max_iteration_reached";
    const isFull = this.conversation.tokens > maxTotalTokens - maxCompletionTokens;
    return isFull ? "max_tokens_exceeded" : undefined;
  }

  private async takeTurn(): Promise<TerminationReason | undefined> {
    const outcome = await this.ask().catch((error: unknown) => {
      if (!(error instanceof ReplyTooLong)) throw error;
    });
    if (!outcome) return "step_timeout";
    if (outcome.kind === "completion") return this.act(outcome.completion);
    if (outcome.kind === "context_full") return "max_tokens_exceeded";
    // The server kept the model's words, so the history stays as it was and the model tries again.
    this.transcript.add({ source: "agent", message: "", extra: { parse_error: outcome.detail } });
    this.transcript.counts.parseErrors++;
    return undefined;
  }

  /** A failure that the model's own malformed calls may have caused is not believed at once. */
  private async ask(): Promise<ChatOutcome> {
    try {
      const outcome = await this.complete();
      const suspect = outcome.kind === "unparsable" && outcome.maybeHistory;
      if (!(suspect && this.conversation.repair())) return outcome;
    } catch (error) {
      const suspect = hasCause(error, "model_rejected", "model_unreachable");
      if (!(suspect && this.conversation.repair())) throw error;
    }
    return this.complete();
  }

  private async complete(): Promise<ChatOutcome> {
    const { config, context, transcript } = this;
    const startMs = performance.now();
    const outcome = await this.model.complete(
      {
        messages: [...this.conversation.messages],
        tools: this.toolbox.definitions,
        maxTokens: config.maxCompletionTokens,
      },
      {
        timeoutMs: config.model.requestTimeoutMs,
        // While a reply streams, its length is the agent's doing.
        silenceMs: Math.max(context.timeLimitMs, MIN_SILENCE_MS),
        signal: context.signal,
        onRequest: (request) => {
          transcript.lastExchange = { request, response: null };
        },
        onTimeLost: (ms) => this.clock.refund(ms),
      },
    );
    const usage = outcome.kind === "completion" ? outcome.completion.usage : null;
    context.observer?.onModelCall({ durationMs: performance.now() - startMs, usage });
    if (transcript.lastExchange) {
      transcript.lastExchange.response =
        outcome.kind === "completion"
          ? outcome.completion.received.body
          : { choices: [], error: outcome.detail };
    }
    return outcome;
  }

  private async act(completion: Completion): Promise<TerminationReason | undefined> {
    const { content, reasoning, usage, finishReason } = completion;
    const calls = this.conversation.addReply(completion).map(recordOf);
    const extra = { finish_reason: finishReason };
    this.transcript.add({ source: "agent", message: content, reasoning, calls, usage, extra });

    const last = calls.at(-1);
    if (last === undefined) return "task_finished";
    const hasStrayCall = content.includes("<tool_call>");
    if (hasStrayCall || calls.some((call) => call.invalidArguments !== undefined)) {
      this.transcript.counts.parseErrors++;
    }
    if (this.clock.expired) return "step_timeout";

    await this.clock.within(this.context.signal, (signal) => this.runCalls(calls, signal));
    if (this.clock.expired) return "step_timeout";
    // Said in a tool's message, since a trainer's proxy may accept no other kind mid-rollout.
    if (hasStrayCall) last.result = withNote(last.result ?? "", STRAY_CALL);
    for (const { id, result } of calls) {
      this.conversation.add({ role: "tool", tool_call_id: id, content: result });
    }
    return undefined;
  }

  private async runCalls(calls: CallRecord[], signal: AbortSignal): Promise<void> {
    const run = async (call: CallRecord, index: number): Promise<void> => {
      call.result = await this.resultOf(call, index, signal);
    };
    if (this.config.concurrentTools) await Promise.all(calls.map(run));
    else for (const [index, call] of calls.entries()) await run(call, index);
  }

  private async resultOf(call: CallRecord, index: number, signal: AbortSignal): Promise<string> {
    signal.throwIfAborted();
    const { counts } = this.transcript;
    const cap = this.config.maxParallelToolCalls;
    if (cap > 0 && index >= cap) {
      counts.rejectedToolCalls++;
      return `Error: A turn may have at most ${cap} tool calls, so this one was not run.`;
    }
    if (call.invalidArguments !== undefined) return INVALID_ARGUMENTS;
    counts.toolCalls++;
    return this.toolbox.run(call.name, call.arguments, signal, (output) => {
      call.result = withNote(output, this.clock.expired ? "[timed out]" : "[interrupted]");
    });
  }
}

function recordOf({ id, name, arguments: args, argumentsText }: ToolCall): CallRecord {
  return args === null
    ? { id, name, arguments: {}, invalidArguments: argumentsText }
    : { id, name, arguments: args };
}
