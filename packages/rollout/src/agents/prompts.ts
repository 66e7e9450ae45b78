import type { ToolLoopConfig } from "@slotpool/protocol";

const BASE = `You are an engineer working alone in a Linux container. Complete the user's task with \
the tools that you have. Nobody will answer questions, so decide for yourself. Look before you \
change anything, and check your work. When the task is done, reply with a short summary and no tool \
call: that ends your session.`;

const ADVICE = `How to work:
- Read the task closely. Names, paths and formats must be exactly as it gives them.
- Each command starts in a new shell, so write "cd DIR && COMMAND" and set variables where you use them.
- Give programs the flags that keep them from asking questions. Start one that must ask, or a server, \
with block=false.
- Long output is cut in the middle. Narrow it with grep, head or tail.
- When something fails, read the error and find its cause before you try again.
- Your turns and time are limited. Get a working result first, then improve it.
- Leave running any service that the task asks for.`;

const PROMPTS: Record<ToolLoopConfig["prompt"], string> = {
  sys_prompt_base: BASE,
  sys_prompt_default: `${BASE}\n\n${ADVICE}`,
};

export function systemPromptOf({ prompt, thinking, harness }: ToolLoopConfig): string {
  const text = harness?.systemPrompt ?? PROMPTS[prompt];
  return thinking ? text : `${text}\n/no_think`;
}

export function firstMessageOf({ harness }: ToolLoopConfig, instruction: string): string {
  return harness?.preamble ? `${harness.preamble}\n\n${instruction}` : instruction;
}
