-- Read a page of runs, newest first. Changes nothing.
-- Args: offset, limit, tenant?
-- Returns: {runs, total, epoch, hasHistory (whether the ended runs have been read back)}
local listed = args.tenant and key.runsOf(args.tenant) or key.runs
local runs, total = {}, redis.call("ZCARD", listed)
if args.offset < total then
  for i, id in ipairs(redis.call("ZREVRANGE", listed, args.offset, args.offset + args.limit - 1)) do
    runs[i] = statusOf(id)
  end
end
return {
  runs = runs,
  total = total,
  epoch = redis.call("HGET", key.pool, "epoch"),
  hasHistory = redis.call("HEXISTS", key.pool, "hasHistory") == 1,
}
