-- Give a round of periodic work to the first scheduler that asks. It only saves work: rounds may overlap.
-- Args: name, everyMs
-- Returns: whether the caller has the turn
local field = "turn:" .. args.name
local lastMs = redis.call("HGET", key.pool, field)
if lastMs and clockMs - lastMs < args.everyMs then return false end
redis.call("HSET", key.pool, field, clockMs)
return true
