-- Read a run's status and a page of its recorded rollouts, and note that somebody follows it.
-- Args: runId, cursor, epoch? (that the cursor counts in), limit
-- Returns: {run?, epoch, from, rollouts}
local run = statusOf(args.runId)
if run and run.abandonAfterMs then
  redis.call("ZADD", key.runDeadlines, "XX", clockMs + run.abandonAfterMs, args.runId)
end
local epoch = redis.call("HGET", key.run(args.runId), "arrivedUs") or ""
local from = (args.epoch or epoch) == epoch and args.cursor or 0
local rollouts = {}
if run and args.limit > 0 and from < run.recorded then
  rollouts = redis.call("LRANGE", key.results(args.runId), from, from + args.limit - 1)
end
return { run = run, epoch = epoch, from = from, rollouts = rollouts }
