-- List a run's rollouts that have an attempt, and some that have had one fail. Changes nothing.
-- Args: runId, limit (of the latter, roughly)
-- Returns: {running: [rollout], retried: [{rollout, failures (JSON)}]}
local flat = redis.call("HSCAN", key.failures(args.runId), 0, "COUNT", args.limit)[2]
local retried = {}
for i = 1, #flat, 2 do retried[#retried + 1] = { rollout = flat[i], failures = flat[i + 1] } end
return { running = redis.call("HKEYS", key.attempts(args.runId)), retried = retried }
