// A model that plays each task's steps, one a turn, and never makes up for one that went wrong.
import { once } from "node:events";
import { type AddressInfo, connect, createServer } from "node:net";
import { pipeline } from "node:stream";
import {
  type Reply,
  type ScriptedRequest,
  startScriptedModel,
} from "../../support/scripted-model.ts";
import { HUB_ADDRESS } from "../cluster/network.ts";
import { TASKS } from "./tasks.ts";

interface Message {
  role: string;
  content: string | null;
  tool_calls?: { function: { name: string } }[];
}

function play({ body }: ScriptedRequest): Reply {
  const messages: Message[] = body.messages;
  const name = /task:([\w-]+)/.exec(JSON.stringify(messages))?.[1];
  const begun = messages.filter(isCallOf("shell_exec")).length;
  // A command that a fault holds up moves to the background, as a slow one does.
  const last = messages.at(-1)?.content ?? "";
  const wasWaiting = messages.slice(-2).some(isCallOf("shell_wait"));
  if (last.includes("Still running") || (wasWaiting && !/\[completed|^Error/.test(last))) {
    return { calls: [["shell_wait", { id: `step-${begun - 1}`, wait_seconds: 10 }]] };
  }
  const command = TASKS.find((task) => task.name === name)?.steps[begun];
  return command ? { calls: [["shell_exec", { id: `step-${begun}`, command }]] } : { content: "." };
}

const isCallOf = (tool: string) => (message: Message) =>
  message.tool_calls?.[0]?.function.name === tool;

/** Returns the URL at which the runners reach it. */
export async function startModel(apiKey: string): Promise<string> {
  const { port } = new URL((await startScriptedModel(play, { apiKey })).url);
  const relay = createServer({ noDelay: true }, (socket) => {
    pipeline(socket, connect(Number(port), "127.0.0.1"), socket, () => {});
  });
  await once(relay.listen(0, HUB_ADDRESS), "listening");
  return `http://${HUB_ADDRESS}:${(relay.address() as AddressInfo).port}/v1`;
}
