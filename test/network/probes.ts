// What the tests run in sandboxes.
interface Shell {
  sh(command: string): Promise<string>;
}

export const python = (code: string): string => `python3 -S - <<'END'\n${code}\nEND`;

/** Those of the targets, each HOST:PORT, that accept a connection. */
export async function reachable(
  sandbox: Shell,
  targets: string[],
  waitSeconds = 20,
): Promise<string[]> {
  const output = await sandbox.sh(
    python(`
import socket
for target in ${JSON.stringify(targets)}:
    host, port = target.rsplit(":", 1)
    try:
        socket.create_connection((host.strip("[]"), int(port)), ${waitSeconds}).close()
        print(target)
    except OSError:
        pass`),
  );
  return output.split("\n").filter(Boolean);
}

/** For each of curl's argument lists, the body, or else the HTTP status, which is 000 if none came. */
export async function fetched(sandbox: Shell, ...calls: string[]): Promise<string[]> {
  const script = calls.map((call) => `curl -sf -m 30 -w '%{onerror}%{http_code}' ${call}; echo`);
  return (await sandbox.sh(script.join("\n"))).split("\n");
}

export async function addressesOf(sandbox: Shell): Promise<string[]> {
  return (await sandbox.sh("hostname -I")).split(" ");
}

/** Starts a server that accepts connections on every address, and returns once it does. */
export function listen(sandbox: Shell, port: number): Promise<string> {
  return sandbox.sh(
    python(`
import os, socket, time
server = socket.create_server(("::", ${port}), family=socket.AF_INET6, dualstack_ipv6=True)
if os.fork() == 0:
    os.setsid()
    os.closerange(0, 3)
    time.sleep(600)`),
  );
}
