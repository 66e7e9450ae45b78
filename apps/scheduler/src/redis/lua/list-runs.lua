-- Read a page of runs, newest first. Changes nothing.
-- Args: offset, limit
-- Returns: {runs, total, epoch, hasHistory (whether the ended runs have been read back)}
local runs, total = {}, redis.call("ZCARD", key.runs)
if args.offset < total then
  for i, id in ipairs(redis.call("ZREVRANGE", key.runs, args.offset, args.offset + args.limit - 1)) do
    runs[i] = statusOf(id)
  end
end
return {
  runs = runs,
  total = total,
  epoch = redis.call("HGET", key.pool, "epoch"),
  hasHistory = redis.call("HEXISTS", key.pool, "hasHistory") == 1,
}
