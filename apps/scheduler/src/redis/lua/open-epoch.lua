-- Open the pool, now that the store has been read back. Every scheduler that rebuilds does the
-- whole of it, so the first to finish may open, unless Redis was lost again meanwhile.
-- Args: epoch, hasLiveRuns, drainedNodeIds?
-- Returns: whether the pool is open
if isOpen() or redis.call("HGET", key.pool, "epoch") ~= args.epoch then return isOpen() end
redis.call("DEL", key.nodesDrained)
for _, nodeId in ipairs(args.drainedNodeIds or {}) do redis.call("SADD", key.nodesDrained, nodeId) end
if args.hasLiveRuns then noteLoss() end
redis.call("HDEL", key.pool, "isRebuilding")
redis.call("HSET", key.pool, "nodesEpoch", realUs)
announce("room")
return true
