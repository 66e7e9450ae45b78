// The agents and their tools, in real sandboxes, driven by a scripted model over HTTP.
import { createHash } from "node:crypto";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { createServer } from "node:http";
import { join } from "node:path";
import { Readable } from "node:stream";
import { LocalPool, type Node, openNode } from "@slotpool/node";
import {
  AgentConfig,
  type BlobSource,
  modelOf,
  NOTE_TOOLS,
  outputText,
  type Sandbox,
  SlotpoolError,
  Task,
} from "@slotpool/protocol";
import { pack } from "tar-stream";
import {
  afterAll,
  beforeAll,
  beforeEach,
  describe,
  expect,
  onTestFinished,
  test,
  vi,
} from "vitest";
import type { AgentContext } from "../packages/rollout/src/agents/context.ts";
import { type AgentOutcome, runAgent } from "../packages/rollout/src/agents/run-agent.ts";
import { ModelSession } from "../packages/rollout/src/model/session.ts";
import { Shells } from "../packages/rollout/src/tools/shells.ts";
import { BASE_IMAGE, docker } from "./support/docker.ts";
import {
  type Reply,
  type RequestBody,
  type ScriptedRequest,
  startScriptedModel,
} from "./support/scripted-model.ts";
import { tempDir } from "./support/temp.ts";

const TIME_LIMIT_MS = 150_000;
const NO_BLOBS: BlobSource = { open: () => Promise.reject(new Error("no blob is expected")) };
const TASK = Task.parse({
  version: 1,
  name: "example",
  format: "short",
  instruction: "Do the thing.",
  image: { kind: "pull", reference: BASE_IMAGE },
  resources: {},
  sandbox: { workdir: "/tmp" },
  setup: {},
  timeLimits: {},
  verifier: { kind: "expected-output", command: "true", expected: "" },
  solution: null,
});

let node: Node;
let pool: LocalPool;
let sandbox: Sandbox;
let folder: string;

beforeAll(async () => {
  node = await openNode({ blobs: NO_BLOBS, slots: 1 });
  pool = new LocalPool(node);
});
beforeEach(async () => {
  const lease = await pool.acquire({});
  const [slot] = lease.slots;
  if (!slot) throw new Error("the lease has no slot");
  const { id } = await slot.prepareImage(TASK.image, { timeoutMs: 120_000 });
  sandbox = await slot.start({ ...TASK.sandbox, image: id });
  folder = tempDir();
  return () => lease.release();
});
afterAll(async () => {
  await pool.close();
  await node.close();
  expect(await docker("ps", "-aq", "--filter", `label=slotpool.node=${node.id}`)).toBe("");
});

const sh = async (command: string): Promise<string> =>
  outputText((await sandbox.exec({ command, mergeStderr: true }).result).stdout);
/** The arguments of the `sleep` commands that are alive. */
const sleepers = async (): Promise<string[]> =>
  (await sh("pgrep -xa sleep")).match(/(?<=sleep )6\d\d\b/g)?.sort() ?? [];
const read = (name: string): string => readFileSync(join(folder, name), "utf8");
const trajectory = (): RequestBody => JSON.parse(read("trajectory.json"));

function run(config: object, more: Partial<AgentContext> = {}): Promise<AgentOutcome> {
  const agent = AgentConfig.parse(config);
  const model = modelOf(agent);
  return runAgent({
    config: agent,
    model: model && new ModelSession({ model, rolloutId: "rollout-1" }),
    task: TASK,
    sandbox,
    blobs: NO_BLOBS,
    rolloutId: "rollout-1",
    folder,
    timeLimitMs: TIME_LIMIT_MS,
    signal: new AbortController().signal,
    ...more,
  });
}

interface Options extends Partial<Omit<AgentContext, "config">> {
  config?: object;
  model?: object;
}
type Outcome = AgentOutcome & { requests: RequestBody[] };

async function loop(
  script: (request: ScriptedRequest) => Reply | Promise<Reply>,
  { config, model, ...more }: Options = {},
): Promise<Outcome> {
  const { url, requests, stop } = await startScriptedModel(script);
  onTestFinished(stop);
  const agent = { kind: "tool-loop", model: { url, name: "m", ...model }, ...config };
  return { ...(await run(agent, more)), requests };
}

/** Gives the replies in order, then ends the task. */
const replies =
  (...list: Reply[]) =>
  (): Reply =>
    list.shift() ?? { content: "Done." };
const resultsIn = ({ requests }: Outcome): string[] =>
  requests
    .at(-1)
    .messages.flatMap((each: RequestBody) => (each.role === "tool" ? each.content : []));

type Call = [name: string, args: object | string];
/** Yields a call and gets its result. */
type Session<Result = void> = Generator<Call, Result, string>;
const exec = (command: string, more: object = {}): Call => [
  "shell_exec",
  { id: "a", command, ...more },
];

/** Plays the model's part, a call a turn. */
async function play(session: Session, options: Options = {}): Promise<void> {
  const { summary, error } = await loop(
    ({ body }) => {
      const { done, value } = session.next(body.messages.at(-1).content);
      return done ? { content: "Done." } : { calls: [value] };
    },
    { ...options, config: { maxTurns: 200, maxTotalTokens: 1e6, ...options.config } },
  );
  expect(error).toBeUndefined();
  expect(summary.terminationReason).toBe("task_finished");
}

/** Makes the call, then waits on "a" until its output has `wanted`. */
function* until(call: Call, wanted: string): Session<string> {
  let output = yield call;
  while (!output.includes(wanted)) output += yield ["shell_wait", { id: "a", wait_seconds: "0.5" }];
  return output;
}
const type = (command: string): Call => ["shell_write_to_process", { id: "a", command }];

describe("the loop", () => {
  test("runs calls until the model makes none, and writes its files", async () => {
    const calls: Call[] = [
      exec("echo out; echo err >&2; pwd"),
      ["create_note", { note_name: "plan", content: "one" }],
      ["create_note", { note_name: "plan", content: "two", overwrite: "false" }],
      ["append_note", { note_name: "plan", content: "three" }],
      ["read_note", ""],
      ["list_note", {}],
    ];
    const outcome = await loop(replies({ content: "Looking.", calls }), {
      config: { tools: ["shell_exec", ...NOTE_TOOLS], thinking: false },
    });

    expect(outcome.summary).toEqual({
      terminationReason: "task_finished",
      turns: 2,
      toolCalls: 6,
      maxParallelToolCalls: 6,
      rejectedToolCalls: 0,
      parseErrors: 0,
      promptTokens: 200,
      completionTokens: 20,
      cachedTokens: 0,
    });
    const [first, last] = outcome.requests;
    expect(first.messages).toEqual([
      { role: "system", content: expect.stringMatching(/\/no_think$/) },
      { role: "user", content: TASK.instruction },
    ]);
    expect(first.tools[0].function.parameters).toMatchObject({
      properties: { id: { type: "string" }, block: { type: "boolean", default: true } },
      required: ["id", "command"],
    });
    expect(first.tools[3].function.parameters.required).toBeUndefined();
    expect(resultsIn(outcome)).toEqual([
      "out\nerr\n/tmp\n",
      'Saved the note "plan".',
      expect.stringMatching(/^Error.*exists/),
      'Added to the note "plan".',
      "## plan\none\nthree\n",
      "plan (9 characters)",
    ]);

    const { steps, final_metrics } = trajectory();
    expect(steps.map(({ source }: RequestBody) => source)).toEqual([
      "system",
      "user",
      "agent",
      "agent",
    ]);
    expect(steps[2].observation.results[0]).toEqual({
      source_call_id: steps[2].tool_calls[0].tool_call_id,
      content: "out\nerr\n/tmp\n",
    });
    expect(final_metrics.total_prompt_tokens).toBe(200);
    expect(read("notes/plan.md")).toBe("one\nthree");
    expect(read("terminal_logs/terminal.log")).toContain("$ echo out; echo err >&2; pwd\nout\n");
    expect(JSON.parse(read("CAMEL_LOG_DIR/conversation.json"))).toMatchObject({
      request: last,
      response: { choices: [{ message: { content: "Done." } }] },
    });
  });

  test("stops at its limits on turns, calls and tokens", async () => {
    const config = { maxTurns: 2, maxParallelToolCalls: 1 };
    const capped = await loop(() => ({ calls: [exec("echo a >> log"), exec("echo b >> log")] }), {
      config,
    });
    expect(capped.summary).toMatchObject({
      terminationReason: "max_iteration_reached",
      toolCalls: 2,
      rejectedToolCalls: 2,
    });
    expect(await sh("cat log")).toBe("a\na\n");

    const wordy = await loop(() => ({ calls: [exec("seq 1500")] }), {
      config: { maxTotalTokens: 2000, maxCompletionTokens: 500 },
    });
    expect(wordy.summary).toMatchObject({ terminationReason: "max_tokens_exceeded", turns: 1 });

    const refused = await loop(() => ({
      status: 400,
      body: { message: "maximum context length" },
    }));
    expect(refused.summary.terminationReason).toBe("max_tokens_exceeded");
    expect(refused.error).toBeUndefined();
  });

  test("may run a turn's calls at the same time", async () => {
    const calls = [exec("until [ -e go ]; do sleep 0.1; done; echo met"), exec("touch go")];
    const outcome = await loop(replies({ calls }), { config: { concurrentTools: true } });
    expect(resultsIn(outcome)).toEqual(["met\n", "(no output)"]);
  });

  test("counts what the model got wrong as parse errors, and stops at the third", async () => {
    const outcome = await loop(
      replies(
        {
          calls: [
            ["shell_exec", '{"id": "a", "comm'],
            ["no such!", {}],
            ["shell_exec", { id: 1 }],
          ],
        },
        { content: "<tool_call>{oops", calls: [exec("echo ran")] },
        {
          status: 500,
          body: { error: { message: "Failed to parse input at pos 3: <tool_call>" } },
        },
      ),
    );
    expect(outcome.summary).toMatchObject({ terminationReason: "max_parse_errors", turns: 3 });
    expect(outcome.error).toBeUndefined();
    expect(resultsIn(outcome)).toEqual([
      expect.stringMatching(/^Error.*JSON/),
      expect.stringMatching(/^Error.*no tool "no such!"/),
      expect.stringMatching(/^Error: Wrong arguments. command: [^;]*$/),
      expect.stringMatching(/^ran\nError.*<tool_call>/),
    ]);
    expect(outcome.requests[1].messages[2].tool_calls).toMatchObject([
      { function: { arguments: "{}" } },
      { function: { name: "no_such_" } },
      {},
    ]);
  });

  test("gives calls with missing or repeated ids their own", async () => {
    const call = { function: { name: "shell_exec", arguments: { id: "a", command: "true" } } };
    const message = { tool_calls: [call, { ...call, id: "x" }, { ...call, id: "x" }] };
    const sloppy = { status: 200, body: { choices: [{ message }] } };
    const { messages } = (await loop(replies(sloppy, sloppy))).requests[2];
    const asked = messages
      .flatMap((each: RequestBody) => each.tool_calls ?? [])
      .map(({ id }: RequestBody) => id);
    expect(new Set(asked).size).toBe(6);
    expect(messages.flatMap((each: RequestBody) => each.tool_call_id ?? [])).toEqual(asked);
  });

  test.each([
    [400, "Expecting value: line 1 column 1"],
    [500, "Failed to parse tool call arguments as JSON"],
    [500, "Internal Server Error"],
  ])("resends messages verbatim, until a server refuses them with %i %s", async (status, text) => {
    const call = {
      id: "x",
      type: "function",
      function: { name: "shell_exec", arguments: '{"id": ' },
    };
    const message = { role: "assistant", reasoning_content: "Hm.", tool_calls: [call] };
    const sent = { ...message, content: null, tool_calls: [{ ...call, index: 0 }] };
    const { summary, requests } = await loop(
      ({ body, turn }) => {
        if (turn === 0) return { status: 200, body: { choices: [{ message: sent }] } };
        const isValid = body.messages[2].tool_calls[0].function.arguments === "{}";
        return isValid ? { content: "Done." } : { status, body: text };
      },
      { config: { verbatimHistory: true }, model: { maxRetries: 0 } },
    );
    expect(requests[1].messages[2]).toEqual(message);
    expect(summary).toMatchObject({ terminationReason: "task_finished", parseErrors: 1 });
  });

  test("sends no NUL or lone surrogate, whoever wrote it", async () => {
    const outcome = await loop(
      replies({
        content: "\ud83d\0",
        calls: [exec("printf 'a\\0\\355\\240\\200\\377é' # \ud800"), exec("echo \0")],
      }),
    );
    expect(resultsIn(outcome)).toEqual(["a␀����é", expect.stringMatching(/^Error.*NUL/)]);
    expect(JSON.stringify(outcome.requests[1].messages)).not.toMatch(/\\u(0000|d[89a-f])/);
    expect(read("trajectory.json")).not.toMatch(/\\u(0000|d[89a-f])/);
  });
});

describe("time", () => {
  /** Starts a stopwatch, and returns a function that moves the clock on until it reads `ms`. */
  function stopwatch(): (ms: number) => void {
    const now = performance.now.bind(performance);
    const startMs = now();
    let skippedMs = 0;
    const clock = vi.spyOn(performance, "now").mockImplementation(() => now() + skippedMs);
    onTestFinished(() => clock.mockRestore());
    return (ms) => {
      skippedMs = startMs + ms - now();
    };
  }

  test("at the limit the running command is dead, servers live, and tokens are counted", async () => {
    const skipTo = stopwatch();
    const servers = [exec("sleep 601", { block: "false" }), exec("sleep 602 & echo started")];
    const { summary } = await loop(({ turn }) => {
      if (turn === 0) return { calls: servers };
      skipTo(TIME_LIMIT_MS - 2000);
      return { calls: [exec("sleep 603; echo late"), exec("sleep 604")] };
    });
    expect(summary).toMatchObject({ terminationReason: "step_timeout", promptTokens: 200 });
    expect(await sleepers()).not.toContain("603");
    await expect.poll(sleepers).toEqual(["601", "602"]);
    expect(trajectory().extra.termination_reason).toBe("step_timeout");
  });

  test("a model call pending at the limit is counted, but its tools do not run", async () => {
    const skipTo = stopwatch();
    const { summary } = await loop(() => {
      skipTo(2 * TIME_LIMIT_MS);
      return { calls: [exec("touch ran")] };
    });
    expect(summary).toMatchObject({
      terminationReason: "step_timeout",
      turns: 1,
      promptTokens: 100,
    });
    expect(await sh("ls ran")).toContain("No such file");
  });

  test("a failed model call is not charged to the agent", async () => {
    const skipTo = stopwatch();
    const next = replies({ status: 429 });
    const { summary } = await loop(() => {
      skipTo(2 * TIME_LIMIT_MS);
      return next();
    });
    expect(summary.terminationReason).toBe("task_finished");
  });

  test("a model call that never ends is the server's failure, and is not repeated", async () => {
    const { summary, error, requests } = await loop(() => "hang", {
      model: { requestTimeoutMs: 300 },
    });
    expect(summary.terminationReason).toBe("interrupted");
    expect(error).toMatchObject({ code: "model_timeout" });
    expect(requests.length).toBeLessThan(2);
  });

  test.each([
    ["words", `data: {"choices":[{"delta":{"content":"a"}}]}\n\n`, "step_timeout", undefined],
    ["keep-alives", ": ping\n\n", "interrupted", "model_timeout"],
  ])("a reply that streams %s past the call's limit", async (_what, chunk, reason, code) => {
    const server = createServer((_request, response) => {
      const timer = setInterval(() => response.write(chunk), 20);
      response.on("close", () => clearInterval(timer));
    }).listen(0, "127.0.0.1");
    await once(server, "listening");
    onTestFinished(() => server.close().closeAllConnections());
    const url = `http://127.0.0.1:${server.address().port}/v1`;
    const { summary, error } = await loop(() => "hang", { model: { url, requestTimeoutMs: 1500 } });
    expect([summary.terminationReason, error?.code]).toEqual([reason, code]);
  });

  test("an abort drops the pending model call, makes no other, and keeps the files", async () => {
    const stop = new AbortController();
    const reason = new SlotpoolError("cancelled", "Cancelled.");
    const { summary, error, requests } = await loop(
      ({ turn }) => {
        if (turn === 0) return { calls: [exec("echo first")] };
        stop.abort(reason);
        return "hang";
      },
      { signal: stop.signal },
    );
    expect(error).toBe(reason);
    expect(summary).toMatchObject({ terminationReason: "interrupted", promptTokens: 100 });
    expect(requests).toHaveLength(2);
    expect(read("terminal_logs/terminal.log")).toContain("first\n");
  });

  test("a sandbox that ends under a command stops the agent", async () => {
    const running = loop(() => ({ calls: [exec("sleep 600")] }));
    await expect.poll(sleepers).toEqual(["600"]);
    await sandbox.stop();
    const { error, requests } = await running;
    expect(error).toMatchObject({ code: "sandbox_ended" });
    expect(requests).toHaveLength(1);
  });
});

describe("the shell tools", () => {
  const { signal } = new AbortController();

  test("hand a slow command over to the background, where it can be followed or killed", async () => {
    const shells = new Shells(sandbox, undefined, 100);
    const waiter = "echo early; until [ -e go ]; do sleep 0.1; done; echo late";
    let output = await shells.run("a", waiter, signal);
    expect(output).toContain('in the background under the id "a"');
    await expect(shells.type("a", "y", signal)).rejects.toThrow("block=false");
    expect(await shells.run("a", "sleep 601", signal)).toContain(
      '"a-2", since "a" is still running',
    );
    await shells.run("b", "sleep 602", signal);
    await shells.start("c", "sleep 603", signal);
    await expect.poll(sleepers).toEqual(["601", "602", "603"]);

    await sh("touch go");
    while (!output.endsWith("[completed]")) output += await shells.wait("a", 5, signal);
    expect(output.match(/early|late/g)).toEqual(["early", "late"]);

    await shells.kill("a-2");
    expect(await sleepers()).toEqual(["602", "603"]);
    await expect(shells.wait("a-2", 0, signal)).rejects.toThrow('No command has the id "a-2"');
    await shells.killBlocking();
    expect(await sleepers()).toEqual(["603"]);
  });

  test("leave servers running after the agent finishes, however they were started", async () => {
    function* session(): Session {
      yield exec("sleep 601 & echo started");
      yield exec("sleep 602 & echo started", { block: false });
      yield exec("sleep 603; true", { block: false });
      yield exec("echo x; sleep 604", { id: "doomed", block: false });
      expect(yield ["shell_kill_process", { id: "doomed" }]).toBe('Killed "doomed".');
    }
    await play(session());
    await expect.poll(sleepers).toEqual(["601", "602", "603"]);
  });

  test("take any number of short commands, with or without a terminal", async () => {
    const shells = new Shells(sandbox, undefined);
    for (let number = 0; number < 40; number++) {
      const id = `id${number}`;
      expect(await shells.run(id, `echo ${number}`, signal)).toBe(`${number}\n`);
      let output = number % 2 === 0 ? await shells.start("t", "true", signal) : "[completed]";
      while (!output.endsWith("[completed]")) output = await shells.wait("t", 5, signal);
    }
  });

  test("keep both ends of long output, with a bounded copy in the sandbox", async () => {
    const shells = new Shells(sandbox, undefined, 120_000);
    const copyOf = (output: string): string =>
      /\/tmp\/full_output_\S+\.txt/.exec(output)?.[0] ?? "";

    const long = await shells.run("../a b", "seq 20000", signal);
    expect(long).toMatch(
      /^1\n2\n[\d\n]{3996}\n\[100894 characters left out; .*\]\n[\d\n]{3994}20000\n$/,
    );
    expect(await sh(`seq 20000 | cmp - ${copyOf(long)} && echo same`)).toBe("same\n");

    const flood = await shells.run("a", "echo first; yes 😀 | head -n 2000000; echo last", signal);
    expect(flood).toMatch(/^first\n[😀\n]+\[.*\]\n[😀\n]+last\n$/u);
    expect(Number(await sh(`wc -c < ${copyOf(flood)}`))).toBeLessThan(1_100_000);
    expect(await sh(`grep -c 'bytes left out' ${copyOf(flood)}`)).toBe("1\n");
  });

  test("write any content as the task's user, and no more than that user may", async () => {
    const content = `-n %s '"$(id)\\ \0\x01\x7f\r\n123 é😀`.repeat(12_000);
    const write = (file_path: string, text: string): Call => [
      "shell_write_content_to_file",
      { file_path, content: text },
    ];
    const calls = [write("-new/it's here/f", content), write("empty", ""), write("/etc/x", "x")];
    const outcome = await loop(replies({ calls: [...calls, exec("id -un")] }), {
      task: { ...TASK, agentUser: "nobody" },
      config: { maxTotalTokens: 1e7 },
    });

    expect(resultsIn(outcome).slice(2)).toEqual([
      expect.stringMatching(/^Error.*denied/),
      "nobody\n",
    ]);
    const digest = createHash("sha256").update(content).digest("hex");
    expect(
      await sh("sha256sum < /tmp/-new/*/f; stat -c '%U %s' /tmp/empty; stat -c %U /tmp/-new"),
    ).toBe(`${digest}  -\nnobody 0\nnobody\n`);
  });

  test("edit and save a file in nano", async () => {
    await sh("printf 'first line\\nsecond line\\n' > poem.txt");
    function* session(): Session {
      const screen = yield* until(exec("nano poem.txt", { block: false }), "second line");
      expect(screen).toMatch(
        /\[screen; cursor at .*\]\n +GNU nano .*poem\.txt\nfirst line\nsecond line\n/,
      );
      yield type("\x1b[B");
      yield* until(type("new line"), "first line\nnew line\nsecond line");
      yield* until(type("\x0f"), "Write");
      yield* until(type(""), "Wrote 3 lines");
      yield* until(type("\x18"), "[completed]");
    }
    await play(session());
    expect(await sh("cat poem.txt")).toBe("first line\nnew line\nsecond line\n");
  });

  test("drive a Python prompt, Ctrl-C and Ctrl-D included", async () => {
    function* session(): Session {
      yield* until(exec("python3 -q", { block: false }), ">>> ");
      yield* until(type("x = 6"), ">>> ");
      expect(yield* until(type("x * 7"), ">>> ")).toContain("42\n");
      yield* until(type("import time; print('a' + 'sleep'); time.sleep(600)"), "asleep");
      expect(yield* until(type("\x03"), ">>> ")).toContain("KeyboardInterrupt");
      yield* until(type("open('answer', 'w').write(str(x))"), ">>> ");
      yield* until(type("\x04"), "[completed]");
      expect(yield type("more")).toMatch(/^Error/);
    }
    await play(session());
    expect(await sh("cat answer")).toBe("6");
  });
});

describe("oracle and noop", () => {
  function solvedBy(script: string, data?: Buffer): Partial<AgentContext> {
    const solution = { files: "0".repeat(64), entry: "solve.sh", env: { WORD: "hello" } };
    const open: BlobSource["open"] = async () => {
      const archive = pack();
      archive.entry({ name: "solve.sh", mode: 0o755 }, script);
      if (data) archive.entry({ name: "in/it's 100%", mode: 0o644 }, data);
      archive.finalize();
      return Readable.from(archive);
    };
    return { task: { ...TASK, agentUser: "nobody", solution }, blobs: { open } };
  }

  test("oracle runs a solution with no #! line by bash, and finishes though it fails", async () => {
    const script =
      "[[ -n $BASH ]] && echo $WORD $DEBIAN_FRONTEND $(id -un) > made; echo oops; exit 3";
    const { summary, error } = await run({ kind: "oracle" }, solvedBy(script));
    expect([summary.terminationReason, error]).toEqual(["task_finished", undefined]);
    expect(await sh("cat /tmp/made")).toBe("hello noninteractive nobody\n");
    expect(read("terminal_logs/terminal.log")).toContain("oops\n[exit code 3]");
  });

  test.each([
    { how: "by the sandbox's tar", copies: 1, before: "true", uploads: 0 },
    { how: "by an upload, if it is large", copies: 400, before: "true", uploads: 1 },
    { how: "by an upload, past a broken tar", copies: 1, before: ": >/bin/tar", uploads: 1 },
    {
      how: "by an upload, over an earlier step's",
      copies: 1,
      before: ": >/bin/tar; mkdir /solution; echo true >/solution/solve.sh",
      uploads: 1,
    },
  ])("oracle's solution arrives unchanged $how", async ({ copies, before, uploads }) => {
    const data = Buffer.from(Array.from({ length: 256 * copies }, (_, index) => index));
    const context = solvedBy(
      "cd /solution/in; stat -c '%a %u' * >/tmp/made; cat * | sha256sum >>/tmp/made",
      data,
    );
    const upload = vi.spyOn(sandbox, "upload");
    await sh(before);
    await run(
      { kind: "oracle" },
      { ...context, task: { ...(context.task as Task), agentUser: undefined } },
    );
    const digest = createHash("sha256").update(data).digest("hex");
    expect(await sh("cat /tmp/made")).toBe(`644 0\n${digest}  -\n`);
    expect(upload).toHaveBeenCalledTimes(uploads);
  });

  test("oracle stops at the time limit", async () => {
    const context = { ...solvedBy("#!/bin/sh\nsleep 600"), timeLimitMs: 500 };
    expect((await run({ kind: "oracle" }, context)).summary.terminationReason).toBe("step_timeout");
    expect(await sleepers()).toEqual([]);
  });

  test("oracle names a task that has no solution", async () => {
    const { error } = await run({ kind: "oracle" });
    expect(error).toMatchObject({
      code: "invalid_task",
      message: expect.stringContaining("example"),
    });
  });

  test("noop leaves a trajectory, or says why it could not", async () => {
    const { summary } = await run({ kind: "noop" });
    expect(summary).toMatchObject({ terminationReason: "task_finished", turns: 0 });
    expect(trajectory()).toMatchObject({
      session_id: "rollout-1",
      steps: [{ step_id: 1, source: "user" }],
    });

    const { error } = await run({ kind: "noop" }, { folder: join(folder, "trajectory.json") });
    expect(error).toMatchObject({ code: "store_failed" });
  });
});
