-- Forget runs that the store no longer has, and some of those that ended before a real time.
-- Args: runIds, endedBeforeMs?
-- Returns: whether more may have ended before that time
local RUNS_PER_CALL = 500
for _, runId in ipairs(args.runIds) do dropRun(runId) end
if not args.endedBeforeMs then return false end
local ended = redis.call("ZRANGEBYSCORE", key.endedRuns, "-inf", args.endedBeforeMs, "LIMIT", 0, RUNS_PER_CALL)
for _, runId in ipairs(ended) do dropRun(runId) end
return #ended == RUNS_PER_CALL
