-- Register a node, or note its state, and adopt those of its leases that Redis has lost.
-- Args: nodeId, url, capacity (JSON), slots, milliCpus, memoryMiB, starting, problem?, images?, warm?,
--       leaseTtlMs, holdings (its grants), heldLeaseIds? (in their place, one for each)
-- Returns: {endedLeaseIds, wantsHoldings?}
local id, name = args.nodeId, key.node(args.nodeId)
local ended = {}

if args.heldLeaseIds then
  local seats = {}
  for _, leaseId in ipairs(redis.call("HVALS", key.holders(id))) do seats[leaseId] = (seats[leaseId] or 0) + 1 end
  for _, leaseId in ipairs(args.heldLeaseIds) do
    seats[leaseId] = (seats[leaseId] or 0) - 1
    if seats[leaseId] < 0 then
      -- Only a whole grant can be adopted, or raise a fence. Nothing has been written yet.
      local state, granted, adopted = unpack(redis.call("HMGET", key.lease(leaseId), "state", "seats", "adopted"))
      if state ~= "ended" or not granted or adopted then return { endedLeaseIds = {}, wantsHoldings = true } end
      ended[#ended + 1] = leaseId
    end
  end
end

local slots, url, capacity, images, problem, seenAtMs =
  unpack(redis.call("HMGET", name, "slots", "url", "capacity", "images", "problem", "seenAtMs"))
slots = tonumber(slots or 0)
for slot = slots, args.slots - 1 do
  if redis.call("HEXISTS", key.holders(id), slot) == 0 then
    redis.call("ZADD", key.freeSlots(id), slot, slot)
  end
end
for slot = args.slots, slots - 1 do redis.call("ZREM", key.freeSlots(id), slot) end

redis.call("HSET", name, "version", FORMAT_VERSION, "slots", args.slots, "milliCpus", args.milliCpus,
  "memoryMiB", args.memoryMiB, "starting", args.starting, "seenAtMs", clockMs, "warm", args.warm or "[]")
if args.problem then
  redis.call("HSET", name, "problem", args.problem)
elseif problem then
  redis.call("HDEL", name, "problem")
end
redis.call("ZADD", key.nodesSeen, clockMs, id)
redis.call("ZREM", key.nodesLost, id)
local revision = markChanged(id, true)
redis.call("HSET", name, "reportedAt", revision)
if url ~= args.url or capacity ~= args.capacity or images ~= (args.images or "") then
  redis.call("HSET", name, "describedAt", revision, "url", args.url, "capacity", args.capacity, "images", args.images or "")
end
if capacity ~= args.capacity or problem ~= (args.problem or false) or clockMs - seenAtMs > BOUNDS.silentMs then
  announce("room")
end

for _, holding in ipairs(args.holdings) do
  if not honour(holding) then ended[#ended + 1] = holding.leaseId end
end
return { endedLeaseIds = ended }
