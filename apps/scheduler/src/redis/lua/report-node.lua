-- Register a node, or note its state.
-- Args: nodeId, url, capacity (JSON), slots, milliCpus, memoryMiB, starting, problem?,
--       holdings: [{leaseId, slot, fence}]
-- Returns: {endedLeaseIds}
local id, name = args.nodeId, key.node(args.nodeId)
local before = readHash(name) or { slots = 0 }

for slot = tonumber(before.slots), args.slots - 1 do
  if redis.call("HEXISTS", key.holders(id), slot) == 0 then
    redis.call("ZADD", key.freeSlots(id), slot, slot)
  end
end
for slot = args.slots, before.slots - 1 do redis.call("ZREM", key.freeSlots(id), slot) end

redis.call("HSET", name, "version", FORMAT_VERSION, "url", args.url, "capacity", args.capacity,
  "slots", args.slots, "milliCpus", args.milliCpus, "memoryMiB", args.memoryMiB,
  "starting", args.starting, "seenAtMs", clockMs)
if args.problem then
  redis.call("HSET", name, "problem", args.problem)
else
  redis.call("HDEL", name, "problem")
end
redis.call("ZADD", key.nodesSeen, clockMs, id)
redis.call("ZREM", key.nodesLost, id)
markChanged(id)
if before.capacity ~= args.capacity or before.problem ~= args.problem
  or clockMs - before.seenAtMs > args.bounds.silentMs then
  announce("room")
end

local ended = {}
for _, holding in ipairs(args.holdings) do
  if redis.call("HGET", key.holders(id), holding.slot) ~= holding.leaseId then
    ended[#ended + 1] = holding.leaseId
    -- The node refuses any fence below this one, whatever Redis remembers.
    if holding.fence > countOf(key.fences(id), holding.slot) then
      redis.call("HSET", key.fences(id), holding.slot, holding.fence)
    end
  end
end
return { endedLeaseIds = ended }
