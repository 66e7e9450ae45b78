-- Read the front of each lane, with what names its entries. Changes nothing.
-- Args: limit (entries in all, shared between the lanes)
-- Returns: {nowUs, waiting, tenantSlots,
--           lanes: [{id, entries: [{id, arrivedUs, next, stop, ownerId, label}]}]}
local demands = redis.call("SMEMBERS", key.lanes)
local depth = math.ceil(args.limit / math.max(#demands, 1))
local lanes = {}
for i, demand in ipairs(demands) do
  local isRollouts = decodeDemand(demand).kind == "rollout"
  local front = redis.call("ZRANGE", key.lane(demand), 0, depth - 1, "WITHSCORES")
  local entries = {}
  for at = 1, #front, 2 do
    local entry = { id = front[at], arrivedUs = front[at + 1], next = 0, stop = 1, ownerId = front[at] }
    if isRollouts then
      local ticket = readHash(key.ticket(entry.id))
      entry.next, entry.stop, entry.ownerId = ticket.next, ticket.stop, ticket.runId
      entry.label = redis.call("HGET", key.run(ticket.runId), "name")
    else
      entry.label = redis.call("HGET", key.lease(entry.id), "label")
    end
    entries[#entries + 1] = entry
  end
  lanes[i] = { id = demand, entries = entries }
end
return {
  nowUs = realUs,
  waiting = waitingCount(),
  tenantSlots = readHash(key.tenantSlots) or {},
  lanes = lanes,
}
