-- Start an epoch, unless this Redis has one. The pool stays shut until a scheduler has read the
-- runs back from the store and opened it. What a stale Redis holds is a true picture of the past:
-- its granted leases and live runs stay, and whatever may have moved on since is forgotten.
-- Args: isLoss (the caller has seen this pool at work), storeId?
-- Returns: {epoch, isOpen, liveRunIds}
local function forgetWhatMovesOn()
  for _, id in ipairs(redis.call("ZRANGE", key.leaseDeadlines, 0, -1)) do
    local lease = readHash(key.lease(id))
    -- Waiters ask again, and runners reclaim their attempts, so neither id is spent.
    if lease.state == "waiting" or lease.runId then
      closeLease(id, lease, "lease_ended", "")
      if lease.runId then requeue(lease) end
      redis.call("DEL", key.lease(id))
    end
  end
  for _, runId in ipairs(redis.call("ZRANGE", key.endedRuns, 0, -1)) do dropRun(runId) end
  for _, nodeId in ipairs(redis.call("ZRANGE", key.nodesChanged, 0, -1)) do
    doubtNode(nodeId, "It has not reported since Redis came back.")
  end
  redis.call("DEL", key.runnersSeen, key.runnerCapacity, key.admissions)
end

if not hasEpoch() then
  forgetWhatMovesOn()
  redis.call("HSETNX", key.pool, "createdAtMs", realMs)
  redis.call("HDEL", key.pool, "settlesAtMs", "hasHistory", "tickedAtMs")
  redis.call("HSET", key.pool, "version", FORMAT_VERSION, "epoch", realUs, "isRebuilding", 1,
    "replicationId", replicationId, "adoptsUntilMs", clockMs + BOUNDS.recoveryMs)
end
if args.storeId then redis.call("HSETNX", key.pool, "storeId", args.storeId) end

local epoch = redis.call("HGET", key.pool, "epoch")
if isOpen() then return { epoch = epoch, isOpen = true, liveRunIds = {} } end
if args.isLoss then noteLoss() end
return { epoch = epoch, isOpen = false, liveRunIds = redis.call("SMEMBERS", key.liveRuns) }
