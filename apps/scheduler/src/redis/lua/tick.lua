-- Advance the pool clock by a bounded step, and end what is overdue. Any number of schedulers may
-- tick: the clock never runs faster than real time.
-- Args: maxStepMs, nodeLostMs, nodeForgottenMs, limit (of each kind, per tick)
-- Returns: {abandoned: [{runId, message}]}, the runs that it cancelled
local elapsedMs = realMs - (redis.call("HGET", key.pool, "tickedAtMs") or realMs)
clockMs = clockMs + math.min(math.max(elapsedMs, 0), args.maxStepMs)
redis.call("HSET", key.pool, "clockMs", clockMs, "tickedAtMs", realMs)

local function due(name, ageMs, limit)
  return redis.call("ZRANGEBYSCORE", name, "-inf", clockMs - ageMs, "LIMIT", 0, limit)
end

-- Few nodes at a time, since each may hold thousands of leases.
local NODES_PER_TICK = 20

for _, nodeId in ipairs(due(key.nodesSeen, args.nodeLostMs, NODES_PER_TICK)) do
  local message = "Node " .. nodeId .. " sent no report for " .. args.nodeLostMs / 1000 .. " s."
  for _, id in ipairs(redis.call("HVALS", key.holders(nodeId))) do
    endLease(id, "node_lost", message)
  end
  redis.call("ZREM", key.nodesSeen, nodeId)
  redis.call("ZADD", key.nodesLost, clockMs, nodeId)
end

for _, nodeId in ipairs(due(key.nodesLost, args.nodeForgottenMs, NODES_PER_TICK)) do
  redis.call("DEL", key.node(nodeId), key.freeSlots(nodeId), key.fences(nodeId))
  redis.call("ZREM", key.nodesLost, nodeId)
  redis.call("ZREM", key.nodesChanged, nodeId)
  redis.call("HSET", key.pool, "nodesEpoch", realUs)
end

for _, id in ipairs(due(key.leaseDeadlines, 0, args.limit)) do
  local lease = readHash(key.lease(id))
  local outlived = lease.endsAtMs and tonumber(lease.endsAtMs) <= clockMs
  endLease(id, "lease_ended", outlived
    and "The lease reached its maximum life of " .. lease.maxLifeMs / 1000 .. " s."
    or "The lease was not renewed for " .. lease.ttlMs / 1000 .. " s.")
end

local abandoned = {}
for i, runId in ipairs(due(key.runDeadlines, 0, args.limit)) do
  local seconds = redis.call("HGET", key.run(runId), "abandonAfterMs") / 1000
  local message = "The run was cancelled, since nobody followed it for " .. seconds .. " s."
  cancelRun(runId, message)
  abandoned[i] = { runId = runId, message = message }
end

for _, runnerId in ipairs(due(key.runnersSeen, args.nodeLostMs, args.limit)) do
  redis.call("ZREM", key.runnersSeen, runnerId)
  redis.call("HDEL", key.runnerCapacity, runnerId)
end

for _, name in ipairs(due(key.announcements, 0, args.limit)) do dropAnnouncement(name) end

return { abandoned = abandoned }
