import { execFileSync } from "node:child_process";
import { once } from "node:events";
import { join } from "node:path";
import { inspect } from "node:util";
import { createLogger } from "@slotpool/service";
import { ATTEMPT_QUEUE, connectRedis, describeRedis } from "@slotpool/store";
import { Queue } from "bullmq";
import type { Redis, RedisOptions } from "ioredis";
import { describe, expect, onTestFinished, test } from "vitest";
import { JobFeed } from "../apps/runner/src/job-feed.ts";
import { startRedis, type TestRedis, type TestRedisOptions } from "./support/redis.ts";
import { tempDir, writeTree } from "./support/temp.ts";

const PASSWORD = "s3cret/@:?+";
const ENCODED = encodeURIComponent(PASSWORD);
const FAIL_FAST = { enableOfflineQueue: false, maxRetriesPerRequest: 0 };
const PATIENT = { maxRetriesPerRequest: null };

/** A new CA, and a certificate from it for 127.0.0.1 that serves clients as well. */
function makeCertificates(): { ca: string; cert: string; key: string } {
  const cwd = writeTree(tempDir(), { names: "subjectAltName=IP:127.0.0.1\n" });
  const openssl = (args: string): Buffer =>
    execFileSync("openssl", args.split(" "), { cwd, stdio: "pipe" });
  const request = "req -nodes -newkey rsa:2048";
  openssl(`${request} -x509 -days 2 -subj /CN=ca -keyout ca.key -out ca.pem`);
  openssl(`${request} -subj /CN=redis -keyout key.pem -out request.pem`);
  openssl(
    "x509 -req -in request.pem -days 2 -CA ca.pem -CAkey ca.key -set_serial 1 -extfile names " +
      "-out cert.pem",
  );
  return { ca: join(cwd, "ca.pem"), cert: join(cwd, "cert.pem"), key: join(cwd, "key.pem") };
}

const tls = makeCertificates();
const other = makeCertificates();
const TLS_QUERY = `ca=${tls.ca}&cert=${tls.cert}&key=${tls.key}`;

async function serve(options?: TestRedisOptions): Promise<TestRedis> {
  const server = await startRedis(options);
  onTestFinished(() => server.stop());
  return server;
}

async function connect(url: string, options: RedisOptions = {}): Promise<Redis> {
  const redis = await connectRedis(url, options);
  onTestFinished(() => redis.disconnect());
  return redis;
}

async function refusalOf(url: string): Promise<string> {
  const error = await connect(url).catch((error) => error);
  expect(error).toMatchObject({ code: "invalid_config" });
  expect(inspect(error, { depth: 9 })).not.toContain("s3cret");
  return error.message;
}

describe("an address", () => {
  test.each([
    ["/run/redis.sock", "/run/redis.sock"],
    ["redis://me:s3cret@[::1]:7000/2", "redis://[::1]:7000/2"],
    ["rediss+sentinel://:s3cret@a,b:1/m/3?sentinel_password=s3cret", "rediss+sentinel://a,b:1/m/3"],
  ])("%s is described without its secrets", (url, description) => {
    expect(describeRedis(url)).toBe(description);
  });

  test.each([
    ["127.0.0.1:1", "must be redis://"],
    ["redis://:s3cret/x@127.0.0.1:1", "Percent-encode"],
    ["redis://:s3cret%@127.0.0.1:1", "Percent-encode"],
    ["redis://127.0.0.1:99999", "must be"],
    ["redis://127.0.0.1:1,127.0.0.1:2", "redis+sentinel://"],
    ["redis+sentinel://127.0.0.1:1", "/MASTER"],
    ["redis://127.0.0.1:1?ca=s3cret", "unknown setting"],
    ["rediss://127.0.0.1:1?ca=/missing.pem", "/missing.pem (ENOENT)"],
    ["rediss://127.0.0.1:1?ca=/dev/null", "holds no certificate"],
  ])("%s is refused", async (url, words) => {
    expect(await refusalOf(url)).toContain(words);
  });
});

test("logs in with a password or as an ACL user, and names a wrong one", async () => {
  const config = [`requirepass ${PASSWORD}`, "user pool on >s3cret2 ~{slotpool}* &* +@all"];
  const at = `127.0.0.1:${(await serve({ config })).port}`;
  expect(await (await connect(`redis://:${ENCODED}@${at}/3`)).client("INFO")).toContain(" db=3 ");
  expect(await (await connect(`redis://pool:s3cret2@${at}`)).acl("WHOAMI")).toBe("pool");
  expect(await refusalOf(`redis://pool:${ENCODED}@${at}`)).toContain(`${at} (WRONGPASS`);
  expect(await refusalOf(`redis://${at}`)).toContain("NOAUTH");
  expect(await refusalOf(`redis://:${ENCODED}@${at}/99`)).toContain("DB index");
});

test("speaks TLS with a private CA, and refuses a server that it cannot verify", async () => {
  const url = `rediss://127.0.0.1:${(await serve({ tls })).port}`;
  expect(await (await connect(`${url}?${TLS_QUERY}`)).ping()).toBe("PONG");
  expect(await refusalOf(url)).toMatch(/certificate.*\?ca=FILE/);
  expect(await refusalOf(`${url}?${TLS_QUERY}&ca=${other.ca}`)).toMatch(/certificate.*\?ca=FILE/);
  expect(await refusalOf(`${url}?${TLS_QUERY}&servername=other`)).toContain("does not match");
  expect(await refusalOf(`${url}?${TLS_QUERY}&key=${other.key}`)).toContain("cert and key");
});

test("a subscriber notices that Redis has gone silent, and subscribes again", async () => {
  const server = await serve();
  const subscriber = await connect(server.url, PATIENT);
  await subscriber.subscribe("news");
  server.pause();
  await new Promise((resolve) => subscriber.once("close", resolve));
  server.resume();
  const publisher = await connect(server.url);
  let heard = 0;
  subscriber.on("message", () => heard++);
  await expect.poll(() => publisher.publish("news", "").then(() => heard)).toBeGreaterThan(0);
});

test("reconnects when a script finds that its master has become a replica", async () => {
  const [server, master] = [await serve(), await serve()];
  const redis = await connect(server.url, FAIL_FAST);
  await redis.replicaof("127.0.0.1", master.port);
  const ready = once(redis, "ready");
  await expect(redis.eval("redis.call('SET', 'a', 1)", 0)).rejects.toThrow("READONLY");
  await ready;
});

describe("behind Sentinel, with TLS and passwords", () => {
  interface Cluster {
    url: string;
    master: TestRedis;
    replica: TestRedis;
    sentinel: Redis;
  }

  async function startCluster(): Promise<Cluster> {
    const config = [`requirepass ${PASSWORD}`, `masterauth ${PASSWORD}`];
    const master = await serve({ tls, config: [...config, "repl-diskless-sync-delay 0"] });
    const replica = await serve({ tls, config: [...config, `replicaof 127.0.0.1 ${master.port}`] });
    const direct = await connect(`rediss://:${ENCODED}@127.0.0.1:${master.port}?${TLS_QUERY}`);
    // A sentinel looks for replicas at its start, and then only every ten seconds.
    await expect.poll(() => direct.info("replication")).toContain("state=online");
    const { port } = await serve({
      tls,
      sentinel: true,
      config: [
        "requirepass s3cret+2",
        `sentinel monitor pool 127.0.0.1 ${master.port} 1`,
        `sentinel auth-pass pool ${PASSWORD}`,
        "sentinel failover-timeout pool 5000",
      ],
    });
    const away = await serve();
    await away.stop();
    const hosts = `127.0.0.1:${away.port},127.0.0.1:${port}`;
    const url = `rediss+sentinel://:${ENCODED}@${hosts}/pool?${TLS_QUERY}&sentinel_password=s3cret+2`;
    const sentinel = await connect(`rediss://:s3cret+2@127.0.0.1:${port}?${TLS_QUERY}`);
    return { url, master, replica, sentinel };
  }

  const portOf = async (redis: Redis): Promise<number> =>
    Number(/laddr=[\d.]+:(\d+)/.exec(await redis.client("INFO"))?.[1]);

  test("names what is wrong with the address", async () => {
    const { url } = await startCluster();
    expect(await refusalOf(`${url}x`)).toMatch(/WRONGPASS.*sentinel_password/);
    expect(await refusalOf(url.replace(ENCODED, "s3cret3"))).toContain("/pool (WRONGPASS");
    expect(await refusalOf(url.replace("/pool", "/other"))).toContain("No such master");
    expect(await refusalOf(`${url}&ca=${other.ca}`)).toContain("certificate");
  });

  test.each<[string, (cluster: Cluster) => Promise<unknown>]>([
    [
      "is frozen",
      ({ master, sentinel }) => {
        master.pause();
        return sentinel.call("sentinel", "set", "pool", "down-after-milliseconds", "1500");
      },
    ],
    [
      "is replaced while it still takes writes",
      ({ sentinel }) => expect.poll(() => sentinel.call("sentinel", "failover", "pool")).toBe("OK"),
    ],
  ])("commands, events and jobs follow when the master %s", async (_name, failOver) => {
    const cluster = await startCluster();
    const redis = await connect(cluster.url, FAIL_FAST);
    const subscriber = await connect(cluster.url, PATIENT);
    const heard: string[] = [];
    await subscriber.on("message", (_channel, text) => heard.push(text)).subscribe("news");
    const { name, prefix } = ATTEMPT_QUEUE;
    const queue = new Queue(name, { prefix, connection: redis }).on("error", () => {});
    const connection = await connect(cluster.url, PATIENT);
    const take = async (job: { name: string }) => void heard.push(job.name);
    const logger = createLogger("test", "silent");
    const feed = new JobFeed({ redis: connection, take, concurrency: 1, logger });
    onTestFinished(async () => void (await Promise.all([queue.close(), feed.close()])));
    await queue.add("first job", {});
    await expect.poll(() => heard).toContain("first job");
    expect(await portOf(redis)).toBe(cluster.master.port);

    await failOver(cluster);
    await expect.poll(() => portOf(redis)).toBe(cluster.replica.port);
    // The connections start over once more at the sentinel's word. Meanwhile a command is refused,
    // and a job whose delivery is cut is lost, which a pool makes up for when its lease expires.
    const send = () => Promise.all([queue.add("second job", {}), redis.publish("news", "event")]);
    await expect
      .poll(() => send().then(() => heard))
      .toEqual(expect.arrayContaining(["second job", "event"]));
  });
});
