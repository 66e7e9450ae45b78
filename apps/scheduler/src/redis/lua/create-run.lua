-- Put a run that is live in the store in the line: one ticket for each batch.
-- Args: runId, name, tenant, priority, createdAtMs, total, maxAttempts, abandonAfterMs?,
--       secrets (sealed), batches: [{demand, from, stop}]
-- Returns: {run, isNew}
local id = args.runId
redis.call("ZREM", key.admissions, args.total .. " " .. id)
if countOf(key.run(id), "createdAtMs") >= args.createdAtMs and redis.call("EXISTS", key.run(id)) == 1 then
  return { run = statusOf(id), isNew = false }
end
-- An old snapshot may hold an expired run of the same id.
dropRun(id)

-- Runs that are read back keep their order, and come before whatever asks again.
local arrivedUs = isOpen() and realUs or string.format("%d000", args.createdAtMs)
redis.call("HSET", key.run(id), "version", FORMAT_VERSION, "name", args.name,
  "tenant", args.tenant, "priority", args.priority, "state", "running", "total", args.total,
  "createdAtMs", args.createdAtMs, "arrivedUs", arrivedUs, "maxAttempts", args.maxAttempts)
if args.abandonAfterMs then
  redis.call("HSET", key.run(id), "abandonAfterMs", args.abandonAfterMs)
  redis.call("ZADD", key.runDeadlines, clockMs + args.abandonAfterMs, id)
end
redis.call("SET", key.secrets(id), args.secrets)
listRun(id, args.tenant, args.createdAtMs)
redis.call("SADD", key.liveRuns, id)
for _, batch in ipairs(args.batches) do addTicket(id, arrivedUs, batch.demand, batch.from, batch.stop) end
return { run = statusOf(id), isNew = true }
