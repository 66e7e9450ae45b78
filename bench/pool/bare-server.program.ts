// A Fastify route that makes one Lua call. Arguments: port, Redis's URL.
import Fastify from "fastify";
import { Redis } from "ioredis";

const [port, redisUrl = ""] = process.argv.slice(2);
const redis = new Redis(redisUrl);
const script = String(await redis.script("LOAD", 'return redis.call("INCR", KEYS[1])'));

const app = Fastify();
app.put("/calls/:id", async () => ({ count: await redis.evalsha(script, 1, "count") }));
await app.listen({ host: "127.0.0.1", port: Number(port) });
process.on("SIGINT", () => process.exit(0));
