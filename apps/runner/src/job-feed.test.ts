import { createLogger } from "@slotpool/service";
import { ATTEMPT_QUEUE, connectRedis } from "@slotpool/store";
import { Queue } from "bullmq";
import { expect, onTestFinished, test } from "vitest";
import { startRedis } from "../../../test/support/redis.ts";
import { JobFeed } from "./job-feed.ts";

test("a worker whose blocking connection never answers is replaced", async () => {
  const [server, frozen] = await Promise.all([startRedis(), startRedis()]);
  frozen.pause();
  const redis = await connectRedis(server.url, { maxRetriesPerRequest: null });
  const duplicate = redis.duplicate.bind(redis);
  redis.duplicate = (options) => {
    redis.duplicate = duplicate;
    return duplicate({ ...options, port: frozen.port });
  };
  const queue = new Queue(ATTEMPT_QUEUE.name, { prefix: ATTEMPT_QUEUE.prefix, connection: redis });
  const taken: string[] = [];
  const feed = new JobFeed({
    redis,
    take: async ({ name }) => void taken.push(name),
    concurrency: 2,
    logger: createLogger("test", "silent"),
    checks: { everyMs: 100, untilStuck: 20 },
  });
  onTestFinished(async () => {
    await Promise.all([feed.close(), queue.close()]);
    redis.disconnect();
    await Promise.all([server.stop(), frozen.stop()]);
  });
  await new Promise((go) => setTimeout(go, 500));
  await queue.add("job", {});
  await expect.poll(() => taken).toEqual(["job"]);
  expect(redis.duplicate).toBe(duplicate);
});
