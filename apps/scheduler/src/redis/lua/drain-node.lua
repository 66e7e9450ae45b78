-- Take a node out of service, or put it back.
-- Args: nodeId, isDrained
-- Returns: true
redis.call(args.isDrained and "SADD" or "SREM", key.nodesDrained, args.nodeId)
markChanged(args.nodeId)
announce("room")
return true
