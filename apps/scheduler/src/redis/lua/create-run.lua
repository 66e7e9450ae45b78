-- Put a run, whose manifest is in the store, in the line: one ticket for each batch.
-- Args: runId, name, tenant, priority, createdAtMs, total, maxAttempts, abandonAfterMs?,
--       maxWaiting, secrets (JSON), batches: [{demand, from, stop}]
-- Returns: {run?, isNew}; no run when the line is full
local id = args.runId
if redis.call("EXISTS", key.run(id)) == 1 then return { run = statusOf(id), isNew = false } end

local demands = {}
for i, batch in ipairs(args.batches) do demands[i] = batch.demand end
if waitingCount() + args.total > args.maxWaiting
  or redis.call("SCARD", key.liveRuns) >= args.bounds.liveRuns or not hasRoomForLanes(demands) then
  return { isNew = false }
end

redis.call("HSET", key.run(id), "version", FORMAT_VERSION, "name", args.name,
  "tenant", args.tenant, "priority", args.priority, "state", "running", "total", args.total,
  "createdAtMs", args.createdAtMs, "arrivedUs", realUs, "maxAttempts", args.maxAttempts)
if args.abandonAfterMs then
  redis.call("HSET", key.run(id), "abandonAfterMs", args.abandonAfterMs)
  redis.call("ZADD", key.runDeadlines, clockMs + args.abandonAfterMs, id)
end
redis.call("SET", key.secrets(id), args.secrets)
redis.call("ZADD", key.runs, args.createdAtMs, id)
redis.call("SADD", key.liveRuns, id)
for _, batch in ipairs(args.batches) do addTicket(id, realUs, batch.demand, batch.from, batch.stop) end
return { run = statusOf(id), isNew = true }
