import { expect, onTestFinished, test, vi } from "vitest";
import { LeaseRenewer } from "./lease-renewer.ts";

const IDS = Array.from({ length: 1000 }, (_, at) => `lease-${at}`);

function holderOfMany(answer: (leaseIds: string[]) => string[]) {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const named: string[] = [];
  const reclaimed: string[] = [];
  const renewer = new LeaseRenewer({
    async renewLeases(leaseIds) {
      named.push(...leaseIds);
      return { stop: [], unknown: answer(leaseIds) };
    },
    async reclaimLeases(held) {
      reclaimed.push(...held.map(({ grants }) => grants[0].leaseId));
    },
  });
  for (const leaseId of IDS) renewer.add(leaseId, 20_000, { grants: [{ leaseId }], onEnd() {} });
  const round = async () => {
    await vi.advanceTimersByTimeAsync(2000);
    return named.splice(0);
  };
  return { round, reclaimed };
}

test("many leases take turns, and each is renewed within three rounds", async () => {
  const { round } = holderOfMany(() => []);
  const rounds = [await round(), await round(), await round()];
  expect(rounds.map(({ length }) => length)).toEqual([400, 400, 400]);
  expect(new Set(rounds.flat())).toEqual(new Set(IDS));
});

test.each([1, 150, 1000])("the loss of the newest %i is made good in one round", async (count) => {
  const lost = new Set(IDS.slice(-count));
  const { round, reclaimed } = holderOfMany((leaseIds) => leaseIds.filter((id) => lost.has(id)));
  await round();
  expect(new Set(reclaimed)).toEqual(lost);
});

test("after a round that failed, the next names every lease", async () => {
  let isAway = true;
  const { round } = holderOfMany(() => (isAway ? expect.unreachable() : []));
  await round();
  isAway = false;
  expect(await round()).toEqual(IDS);
  expect(await round()).toHaveLength(400);
});
