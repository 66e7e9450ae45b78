-- Register a node, or note its state, and adopt those of its leases that Redis has lost.
-- Args: nodeId, url, capacity (JSON), slots, milliCpus, memoryMiB, starting, problem?,
--       leaseTtlMs, holdings (its grants)
-- Returns: {endedLeaseIds}
local id, name = args.nodeId, key.node(args.nodeId)
local before = isRegistered(id) and readHash(name) or { slots = 0 }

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
  or clockMs - before.seenAtMs > BOUNDS.silentMs then
  announce("room")
end

local ended = {}
for _, holding in ipairs(args.holdings) do
  if not honour(holding) then ended[#ended + 1] = holding.leaseId end
end
return { endedLeaseIds = ended }
