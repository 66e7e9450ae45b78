import { expect, onTestFinished, test } from "vitest";
import { nodeForTest, run } from "../support/node.ts";
import { startOwnEngine, TINY_IMAGE } from "./own-engine.ts";

test("on XFS without quotas, sandboxes start all the same", async () => {
  const engine = await startOwnEngine({ "storage-driver": "overlay2" }, "noquota");
  onTestFinished(engine.stop);
  const { start } = await nodeForTest({ dockerHost: engine.host });
  const sandbox = await start({ image: TINY_IMAGE });
  expect((await run(sandbox, "echo well")).stdout).toBe("well\n");
});
