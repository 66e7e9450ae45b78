import { createHash } from "node:crypto";
import { outputText, type Sandbox } from "@slotpool/protocol";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { countOf, openTestNode, run, type TestNode } from "../../../../test/support/node.ts";

let host: TestNode;
let sandbox: Sandbox;

beforeAll(async () => {
  host = await openTestNode({ pidLimit: 200 });
  sandbox = await host.start({ workdir: "/work/here", env: { KEPT: "yes", "dotted.name": "1" } });
});
afterAll(() => host.close());

describe.each([{ fresh: false }, { fresh: true }])("with fresh: $fresh", (mode) => {
  test("gives the exit code and both streams, and reads an empty input", async () => {
    expect(await run(sandbox, "cat; printf out; echo err >&2; exit 3", mode)).toEqual({
      outcome: "exited",
      exitCode: 3,
      stdout: "out",
      stderr: "err\n",
    });
  });

  test("a background process neither holds the command up nor dies when it prints", async () => {
    const flag = `/tmp/go-${mode.fresh}`;
    const chatty = `until [ -e ${flag} ]; do sleep 0.1; done; seq 500000 && seq 9 >&2 && rm ${flag}`;
    const started = await run(sandbox, `(sleep 3; ${chatty}; sleep 600) & echo started`, mode);
    expect(started).toMatchObject({ exitCode: 0, stdout: "started\n" });

    const killed = await run(sandbox, "pkill -x cat; sleep 600", { timeoutMs: 100 });
    expect(killed.outcome).toBe("timed_out");
    const waiting = `touch ${flag}; while [ -e ${flag} ]; do sleep 0.1; done; echo mine`;
    expect(await run(sandbox, waiting, { timeoutMs: 60_000 })).toEqual({
      outcome: "exited",
      exitCode: 0,
      stdout: "mine\n",
      stderr: "",
    });
  });

  test("a timed-out command gives what it printed, and its whole session is dead", async () => {
    const command = "echo before; sleep 601 & timeout 900 sleep 601";
    expect(await run(sandbox, command, { ...mode, timeoutMs: 2000 })).toMatchObject({
      outcome: "timed_out",
      exitCode: null,
      stdout: "before\n",
    });
    expect(await countOf(sandbox, "sleep 601")).toBe(0);
  });

  test("a command killed at once is dead, whether or not it had begun", async () => {
    const command = sandbox.exec({ command: "sleep 602", ...mode });
    await new Promise(setImmediate);
    await Promise.all([command.kill(), command.kill()]);
    expect((await command.result).outcome).toBe("killed");
    expect(await countOf(sandbox, "sleep 602")).toBe(0);
  });
});

test("commands share one held shell, and nothing else", async () => {
  const session = "ps -o sess= -p $PPID";
  await run(sandbox, "cd /; export LEAK=1");
  const shells = new Set<string>();
  for (let turn = 0; turn < 20; turn++) shells.add((await run(sandbox, session)).stdout);
  expect(shells.size).toBeLessThan(10);
  expect((await run(sandbox, 'echo "$PWD $LEAK"; ls /proc/$$/fd; :')).stdout).toBe(
    "/work/here \n0\n1\n2\n",
  );
});

test("a command that makes its output non-blocking leaves the next one's alone", async () => {
  await run(sandbox, "python3 -c 'import os; os.set_blocking(1, False)'");
  const { stdout } = await run(sandbox, "python3 -c 'import os; print(os.get_blocking(1))'");
  expect(stdout).toBe("True\n");
});

test("takes a folder, variables and a user", async () => {
  const env = { ODD: "a 'b'\n$c `d`", "with-dash": "2", PATH: "/usr/bin" };
  const command = "pwd; id -u; printenv KEPT ODD dotted.name with-dash HOME";
  const { stdout } = await run(sandbox, command, { cwd: "..", env, user: "nobody" });
  expect(stdout).toBe(`/work\n65534\nyes\n${env.ODD}\n1\n2\n/nonexistent\n`);
});

test("a missing folder is a failed command, and an unknown user an unusable sandbox", async () => {
  expect(await run(sandbox, "echo ran", { cwd: "/no/such" })).toMatchObject({
    exitCode: 1,
    stdout: "",
    stderr: expect.stringContaining("/no/such"),
  });
  await expect(run(sandbox, "true", { user: "ghost" })).rejects.toMatchObject({
    code: "sandbox_unusable",
    message: expect.stringContaining("ghost"),
  });
});

test("merges stderr in the order of writing", async () => {
  const merged = await run(sandbox, "echo 1; echo 2 >&2; echo 3", { mergeStderr: true });
  expect(merged).toMatchObject({ stdout: "1\n2\n3\n", stderr: "" });
});

test("a command does not inherit ignored signals", async () => {
  expect((await run(sandbox, "grep SigIgn /proc/self/status")).stdout).toMatch(/\t0+\n/);
});

test.each(["echo 'unclosed", "}", "cat <<EOF\nno end", "\\", ""])(
  "the text %j is the command's own trouble",
  async (command) => {
    expect((await run(sandbox, command)).outcome).toBe("exited");
  },
);

test.each([1000, 300_000])("a command of %i lines arrives unchanged", async (lines) => {
  const text = "é'\"$x\\ \u0081\n".repeat(lines);
  const { stdout } = await run(sandbox, `sha256sum <<'END'\n${text}END`);
  expect(stdout).toContain(createHash("sha256").update(text).digest("hex"));
});

test("split characters, invalid UTF-8 and NUL come back unchanged", async () => {
  const command = String.raw`printf '\342\202'; sleep 0.1; printf '\254\0\377\036'`;
  const { stdout } = await sandbox.exec({ command }).result;
  expect([...stdout.head]).toEqual([0xe2, 0x82, 0xac, 0, 0xff, 0x1e]);
  expect(outputText(stdout)).toMatch(/^€/);
});

test("endless output keeps its head and tail", async () => {
  const heard: Buffer[] = [];
  const command = "echo first; yes | head -c 40000000; echo last";
  const { stdout } = await sandbox.exec({ command, maxOutputBytes: 20 }, (_, bytes) =>
    heard.push(bytes),
  ).result;
  expect(outputText(stdout)).toBe("first\ny\ny\n\n[39999991 bytes left out]\n\ny\ny\nlast\n");
  expect(Buffer.concat(heard)).toEqual(Buffer.concat([stdout.head, stdout.tail]));
});

test("`yes` is refused a timeout of -1, and dies when it is killed", async () => {
  await expect(run(sandbox, "yes", { timeoutMs: -1 })).rejects.toMatchObject({
    code: "invalid_request",
    message: expect.stringContaining("timeoutMs"),
  });
  let heardBytes = 0;
  const command = sandbox.exec({ command: "yes" }, (_, bytes) => {
    heardBytes += bytes.length;
  });
  await expect.poll(() => heardBytes).toBeGreaterThan(0);
  await command.kill();
  expect((await command.result).outcome).toBe("killed");
  expect(await countOf(sandbox, "yes")).toBe(0);
});

test("more commands at once than there are shells all run", async () => {
  const roomy = await openTestNode();
  try {
    const own = await roomy.start();
    const numbers = Array.from({ length: 36 }, (_, index) => `${index}\n`);
    const results = await Promise.all(numbers.map((text) => run(own, `echo ${text}`)));
    expect(results.map(({ stdout }) => stdout)).toEqual(numbers);
  } finally {
    await roomy.close();
  }
});

describe("a command that turns on the processes around it", () => {
  let victim: Sandbox;
  beforeAll(async () => {
    victim = await host.start();
  });

  test.each([
    ["kill -9 -1", "broken"],
    ["kill $PPID", "broken"],
    ["kill 0", "exited"],
    ["pkill sh; pkill -9 sh", "exited"],
    ["pkill sleep; pkill python; pkill -9 -f sleep", "exited"],
    ["kill 1; kill -INT 1; kill -9 1", "exited"],
    ["exec 1>&- 2>&-", "exited"],
    ["kill -STOP -1; sleep 603", "timed_out"],
  ])("%s is %s, and the next command runs", async (command, outcome) => {
    const timeoutMs = outcome === "timed_out" ? 1000 : 60_000;
    expect((await run(victim, command, { timeoutMs })).outcome).toBe(outcome);
    expect((await run(victim, "pgrep -cfx 'sleep 603'; :")).stdout).toBe("0\n");
  });

  test("leaves no zombies", async () => {
    await run(victim, "(true &); (sleep 0.1 &)");
    await expect.poll(async () => (await run(victim, "ps -eo stat=")).stdout).not.toContain("Z");
  });
});

test("needs nothing of the image but /bin/sh", async () => {
  const bare = await host.start();
  await run(bare, "cd /usr/bin; rm bash cat setsid env mkdir tar /etc/passwd /etc/group");
  const root = { user: "0", cwd: "/", fresh: true };
  expect(await run(bare, "printf 'a\\n\\\\b'; echo $0 >&2", root)).toMatchObject({
    stdout: "a\n\\b",
    stderr: "sh\n",
  });
  await run(bare, "sleep 604 >/dev/null 2>&1 &");
  expect((await run(bare, "sleep 605", { timeoutMs: 300 })).outcome).toBe("timed_out");
  expect([await countOf(bare, "sleep 604"), await countOf(bare, "sleep 605")]).toEqual([1, 0]);
});

test("with no shell left, the sandbox is unusable and the engine is not blamed", async () => {
  const wrecked = await host.start();
  await run(wrecked, "rm /bin/sh");
  const unusable = { code: "sandbox_unusable" };
  await expect(run(wrecked, "true", { fresh: true })).rejects.toMatchObject(unusable);
  await expect(wrecked.openTerminal({ command: "true" })).rejects.toMatchObject(unusable);
});

test("at the pid limit, the sandbox is unusable and the engine is not blamed", async () => {
  const full = await host.start();
  const fill = `
import os, time
os.setsid() if os.fork() == 0 else os._exit(0)
while True:
    try:
        if os.fork() == 0: time.sleep(600)
    except OSError: time.sleep(0.01)`;
  await run(full, `python3 -c '${fill}'`);
  const cause = (): Promise<unknown> =>
    run(full, "true", { fresh: true }).catch(({ code }) => code);
  await expect.poll(cause).toBe("sandbox_unusable");
});
