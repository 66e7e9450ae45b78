-- Say how a rollout stands. If it is running, its runner is asked for its progress for a while.
-- Args: runId, rollout, watchMs, maxWatched
-- Returns: {state: waiting | running | recorded, progress? (JSON), failures (JSON), isRefused}
local failures = redis.call("HGET", key.failures(args.runId), args.rollout) or "[]"
if redis.call("HEXISTS", key.run(args.runId), "isSummary") == 1
  or redis.call("GETBIT", key.recorded(args.runId), args.rollout) == 1 then
  return { state = "recorded", failures = failures }
end
local id = redis.call("HGET", key.attempts(args.runId), args.rollout)
if not id then return { state = "waiting", failures = failures } end

redis.call("ZREMRANGEBYSCORE", key.watched, "-inf", realMs)
local hasRoom = redis.call("ZSCORE", key.watched, id) or redis.call("ZCARD", key.watched) < args.maxWatched
if hasRoom then
  redis.call("ZADD", key.watched, realMs + args.watchMs, id)
  redis.call("PEXPIRE", key.watched, args.watchMs)
end
return {
  state = "running",
  failures = failures,
  isRefused = not hasRoom,
  progress = redis.call("GET", key.progress(id)) or nil,
}
