-- Keep room in the line for a run while it is written to the store. Once stored it cannot be
-- refused, since any scheduler would later read it back.
-- Args: runId, total, demands, maxWaiting
-- Returns: whether there is room, or the run is there already
if redis.call("EXISTS", key.run(args.runId)) == 1 then return true end
local mine = args.total .. " " .. args.runId
redis.call("ZREMRANGEBYSCORE", key.admissions, "-inf", clockMs)
redis.call("ZREM", key.admissions, mine)

local waiting, runs = waitingCount(), redis.call("SCARD", key.liveRuns)
for _, other in ipairs(redis.call("ZRANGE", key.admissions, 0, -1)) do
  waiting, runs = waiting + string.match(other, "^%d+"), runs + 1
end
if waiting + args.total > args.maxWaiting or runs >= BOUNDS.liveRuns or not hasRoomForLanes(args.demands) then
  return false
end
redis.call("ZADD", key.admissions, clockMs + BOUNDS.admissionMs, mine)
redis.call("PEXPIRE", key.admissions, BOUNDS.admissionMs)
return true
