-- Note a group's slots, once its lease is granted or if it needs none. Each gets the lowest id that
-- no other group shows on its node: a seat changes hands, while the id stays for the group's life.
-- Args: taskId, leaseId, lifeMs
-- Returns: {slots} | {}, if the group has been released meanwhile
local group = readGroup(args.taskId)
if not group or group.leaseId ~= args.leaseId then return {} end
if group.allocatedAtUs then return { slots = group.slots } end

local function idsShownOn(nodeId)
  local ids = {}
  for _, other in ipairs(groupsWith(nodeId)) do
    for _, slot in ipairs(other.slots) do
      if slot.nodeId == nodeId then ids[slot.slotId] = true end
    end
  end
  return ids
end

local shown = {}
for i, seat in ipairs(cjson.decode(redis.call("HGET", key.lease(args.leaseId), "seats") or "[]")) do
  shown[seat.nodeId] = shown[seat.nodeId] or idsShownOn(seat.nodeId)
  local slotId = 0
  while shown[seat.nodeId][slotId] do slotId = slotId + 1 end
  shown[seat.nodeId][slotId] = true
  group.slots[i] = { nodeId = seat.nodeId, nodeUrl = seat.nodeUrl, slotId = slotId }
end
group.allocatedAtUs = realUs
group.epoch = redis.call("HGET", key.pool, "epoch")
group.untilMs = #group.slots == 0 and clockMs + args.lifeMs or 0
saveGroup(group)
return { slots = group.slots }
