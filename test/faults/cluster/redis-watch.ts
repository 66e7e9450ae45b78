// Records every grant as Redis commits it, whether or not anybody hears of it. It reads MONITOR,
// which shows the commands of Lua scripts, and knows the lease's fields from keys.lua.
import { randomUUID } from "node:crypto";
import { connect } from "node:net";
import { createInterface } from "node:readline";
import { setTimeout as sleep } from "node:timers/promises";
import type { Event, History, Seat } from "../history.ts";

// A replica shows its master's writes under that server's address, not as "lua".
const LEASE_WRITE = /^\+([\d.]+) \[0 lua\] "HSET" "\{slotpool\}:lease:([^"]+)" (.*)$/;
const WIPE = /^\+[\d.]+ \[[^\]]*\] "FLUSHALL"/;

export async function watchRedis(socketPath: string, history: History): Promise<never> {
  for (; ; await sleep(20)) {
    // A sentinel closes a server's connections when it changes its role.
    let epoch = newEpoch();
    const input = connect(socketPath);
    input.write("MONITOR\r\n");
    try {
      for await (const line of createInterface({ input })) {
        if (WIPE.test(line)) epoch = newEpoch();
        const [, seconds, leaseId, words] = LEASE_WRITE.exec(line) ?? [];
        if (leaseId === undefined || words === undefined) continue;
        for (const event of eventsOf(leaseId, fieldsOf(words), epoch)) {
          history.record(event, Number(seconds) * 1000);
        }
      }
    } catch {
      // The server is away.
    }
  }
}

const newEpoch = (): string => randomUUID().slice(0, 8);

function fieldsOf(words: string): Record<string, string> {
  const pairs = words.matchAll(/"(\w+)" "((?:[^"\\]|\\.)*)"/g);
  return Object.fromEntries(
    [...pairs].map(([, name, value = ""]) => [name, value.replace(/\\(.)/g, "$1")]),
  );
}

function* eventsOf(
  leaseId: string,
  fields: Record<string, string>,
  epoch: string,
): Iterable<Event> {
  const { runId, rollout, runnerId, seats, state } = fields;
  if (runId && rollout) yield { type: "attempt", leaseId, rollout: `${runId}#${rollout}` };
  if (seats) {
    const taken = JSON.parse(seats).map(({ nodeId, slot, fence }: Seat) => ({
      nodeId,
      slot,
      fence,
    }));
    yield { type: "grant", leaseId, seats: taken, epoch };
  }
  if (runnerId) yield { type: "claim", leaseId, runnerId };
  if (state === "ended") yield { type: "end", leaseId, epoch };
}
