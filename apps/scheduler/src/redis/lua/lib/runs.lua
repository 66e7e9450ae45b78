-- The life of a run.

local function statusOf(runId)
  local run = readHash(key.run(runId))
  if not run then return nil end
  local ticketId = redis.call("SRANDMEMBER", key.tickets(runId))
  return {
    id = runId,
    name = run.name,
    tenant = run.tenant,
    priority = tonumber(run.priority),
    state = run.state,
    createdAtMs = tonumber(run.createdAtMs),
    total = tonumber(run.total),
    running = redis.call("HLEN", key.attempts(runId)),
    recorded = redis.call("LLEN", key.results(runId)),
    abandonAfterMs = tonumber(run.abandonAfterMs),
    waitingDemand = ticketId and redis.call("HGET", key.ticket(ticketId), "demand") or nil,
  }
end

-- Claimed attempts hear of it when they renew, and post their own results, with their files.
local function cancelRun(runId, message)
  redis.call("ZREM", key.runDeadlines, runId)
  if redis.call("HGET", key.run(runId), "state") ~= "running" then return end
  redis.call("HSET", key.run(runId), "state", "cancelling", "cancelMessage", message)
  for _, id in ipairs(redis.call("SMEMBERS", key.tickets(runId))) do
    failTicket(id, cancellation(message))
  end
  for _, id in ipairs(redis.call("HVALS", key.attempts(runId))) do
    if redis.call("SISMEMBER", key.unclaimed, id) == 1 then endLease(id, "cancelled", message) end
  end
  announce("run " .. runId)
end
