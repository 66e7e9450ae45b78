-- Read a run's status and a page of its recorded rollouts, and note that somebody follows it.
-- Args: runId, cursor, limit
-- Returns: {run?, rollouts}
local run = statusOf(args.runId)
if run and run.abandonAfterMs then
  redis.call("ZADD", key.runDeadlines, "XX", clockMs + run.abandonAfterMs, args.runId)
end
local rollouts = {}
if run and args.limit > 0 and args.cursor < run.recorded then
  rollouts = redis.call("LRANGE", key.results(args.runId), args.cursor, args.cursor + args.limit - 1)
end
return { run = run, rollouts = rollouts }
