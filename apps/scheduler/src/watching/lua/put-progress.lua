-- Keep an attempt's progress for as long as somebody watches it.
-- Args: leaseId, progress (JSON)
-- Returns: whether it was kept
local leftMs = (redis.call("ZSCORE", key.watched, args.leaseId) or 0) - realMs
if leftMs > 0 then redis.call("SET", key.progress(args.leaseId), args.progress, "PX", leftMs) end
return leftMs > 0
