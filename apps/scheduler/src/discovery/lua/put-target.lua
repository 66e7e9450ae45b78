-- Note where a daemon's metrics are, or forget it.
-- Args: url, target? (JSON), ttlMs, maxTargets
-- Returns: false if there is no room for it
for _, url in ipairs(redis.call("ZRANGEBYSCORE", key.targetDeadlines, "-inf", clockMs, "LIMIT", 0, 100)) do
  redis.call("ZREM", key.targetDeadlines, url)
  redis.call("HDEL", key.targets, url)
end
if not args.target then
  redis.call("ZREM", key.targetDeadlines, args.url)
  redis.call("HDEL", key.targets, args.url)
  return true
end
if redis.call("HEXISTS", key.targets, args.url) == 0 and redis.call("HLEN", key.targets) >= args.maxTargets then
  return false
end
redis.call("ZADD", key.targetDeadlines, clockMs + args.ttlMs, args.url)
redis.call("HSET", key.targets, args.url, args.target)
return true
