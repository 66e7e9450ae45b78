import { callJson } from "@slotpool/client";
import { ImageAdvice, ImageReportReply, imageKeyOf } from "@slotpool/protocol";
import { expect, test } from "vitest";
import { IMAGE_LIMITS } from "../../apps/scheduler/src/images/scripts.ts";
import { startRig } from "../support/scheduler.ts";

const key = imageKeyOf({ kind: "pull", reference: "app" });
const copy = (digit: string) => ({ contentId: `sha256:${digit.repeat(64)}` });

async function start() {
  const rig = await startRig();
  const post = (path: string, nodeId: string, more: object, reply: never) => {
    const json = { nodeId, architecture: "amd64", ...more };
    return callJson(rig.client.peer, { method: "POST", path: `/v1/images/${path}`, json }, reply);
  };
  const claim = async (nodeId: string, more = {}) => {
    await rig.report(nodeId);
    const whole = { key, token: `of-${nodeId}`, have: [], limitMs: 1000, ...more };
    return post("claims", nodeId, whole, ImageAdvice as never);
  };
  const report = (nodeId: string, more = {}) =>
    post(
      "reports",
      nodeId,
      { working: [], ended: [], offers: [], ...more },
      ImageReportReply as never,
    );
  return { rig, claim, report };
}

test("each architecture has one maker, who keeps the work for as long as it reports", async () => {
  const { rig, claim, report } = await start();
  expect(await claim("a")).toEqual({ step: "queue", work: "make" });
  expect(await claim("a", { ready: "make" })).toEqual({ step: "make" });
  expect(await claim("arm", { ready: "make", architecture: "arm64" })).toEqual({ step: "make" });
  for (const spentMs of [1, 2]) {
    await report("a", { working: [{ key, token: "of-a", work: "make", spentMs }] });
    await rig.advance(IMAGE_LIMITS.workMs / 2);
    expect(await claim("b", { ready: "make" })).toEqual({ step: "wait", maker: "of-a", spentMs });
  }
  await report("a", { ended: [{ key, token: "of-a" }] });
  expect(await claim("b", { ready: "make" })).toEqual({ step: "make" });
});

test("the first content stands, and a holder serves two transfers at a time", async () => {
  const { claim, report } = await start();
  expect(await claim("a", { have: [copy("1")] })).toEqual({ step: "use", ...copy("1") });
  const offered = await report("b", { offers: [{ key, ...copy("2") }] });
  expect(offered).toMatchObject({ refusedKeys: [key] });
  const fetch = { step: "fetch", content: copy("1"), peer: { nodeId: "a" } };
  expect(await claim("b", { ready: "fetch", have: [copy("2")] })).toMatchObject(fetch);
  expect(await claim("c", { ready: "fetch", isAhead: true })).toEqual({ step: "wait" });
  expect(await claim("c", { ready: "fetch" })).toMatchObject(fetch);
  expect(await claim("d", { ready: "fetch" })).toEqual({ step: "wait" });
  await claim("b", { have: [copy("1")] });
  expect(await claim("d", { ready: "fetch" })).toMatchObject({ peer: { nodeId: "b" } });
});

test("a silent holder is waited for, and then the same digest is pulled again", async () => {
  const { rig, claim } = await start();
  await claim("a", { have: [{ ...copy("1"), origin: "docker.io/app@sha256:1" }] });
  await rig.advance(IMAGE_LIMITS.absenceMs / 2);
  expect(await claim("b", { ready: "make" })).toEqual({ step: "wait" });
  await rig.advance(IMAGE_LIMITS.absenceMs);
  const advice = await claim("b", { ready: "make" });
  expect(advice).toEqual({ step: "make", origin: "docker.io/app@sha256:1" });
});

test("a time limit that ran out fails nobody who has a longer one", async () => {
  const { claim, report } = await start();
  await claim("a", { ready: "make" });
  const failure = { error: { code: "stage_timeout", message: "Too slow." }, upToMs: 1000 };
  await report("a", { ended: [{ key, token: "of-a", failure }] });
  expect(await claim("b", { ready: "make" })).toEqual({ step: "fail", error: failure.error });
  const patient = { ready: "make", limitMs: 1001, awaited: "of-a" };
  expect(await claim("b", patient)).toEqual({ step: "make" });
});

test("a busy holder comes before one that has failed, and a sick one is given up", async () => {
  const { rig, claim } = await start();
  const ready = "fetch";
  await claim("a", { have: [copy("1")] });
  for (const nodeId of ["c", "d"]) await claim(nodeId, { ready });
  await claim("b", { have: [copy("1")] });
  expect(await claim("e", { ready, avoid: ["b"] })).toEqual({ step: "wait" });
  const alone = { avoid: ["b"], lacking: "a" };
  expect(await claim("e", { ...alone, ready })).toMatchObject({ peer: { nodeId: "b" } });

  const sicken = () => rig.report("b", {}, { problem: "The engine is down." });
  await sicken();
  expect(await claim("e", { ready })).toMatchObject({ peer: { nodeId: "b" } });
  expect(await claim("e", { ...alone, ready })).toEqual({ step: "wait" });
  await rig.advance(IMAGE_LIMITS.absenceMs + 1);
  await sicken();
  expect(await claim("e", { ...alone, ready: "make" })).toEqual({ step: "make" });
});

test("after a loss of Redis, a copy that was in use comes before a stale one", async () => {
  const { rig, claim, report } = await start();
  await claim("a", { have: [copy("1")] });
  await rig.wipe();
  expect(await claim("b", { have: [copy("2")] })).toEqual({ step: "wait" });
  await report("a", { offers: [{ key, ...copy("1") }] });
  expect(await claim("a", { have: [copy("1")] })).toEqual({ step: "use", ...copy("1") });
});
