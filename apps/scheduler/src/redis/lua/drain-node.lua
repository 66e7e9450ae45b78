-- Take a node out of service, or put it back.
-- Args: nodeId, isDrained
-- Returns: true
redis.call(args.isDrained and "SADD" or "SREM", key.nodesDrained, args.nodeId)
if redis.call("ZSCORE", key.nodesChanged, args.nodeId) then markChanged(args.nodeId) end
announce("room")
return true
