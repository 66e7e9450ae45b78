-- End a claim. Its seat goes back to the group that it counts for, if any, and is freed otherwise.
-- An unknown id is spent too: its request may still be on the way.
-- Args: leaseId
-- Returns: true
local id, message = args.leaseId, "Its session was taken down."
local state = stateOf(id)
for _, group in ipairs(groupsWith(id)) do
  if group.claims[id] and state == "granted" then
    local seat = cjson.decode(redis.call("HGET", key.lease(id), "seats"))[1]
    local seats = cjson.decode(redis.call("HGET", key.lease(group.leaseId), "seats"))
    seats[#seats + 1] = seat
    redis.call("HSET", key.lease(group.leaseId), "seats", cjson.encode(seats))
    redis.call("HSET", key.lease(id), "seats", "[]")
    redis.call("HSET", key.holders(seat.nodeId), seat.slot, group.leaseId)
  end
  group.claims[id] = nil
  saveGroup(group)
end
redis.call("SREM", CLAIMS, id)
if state then endLease(id, "lease_ended", message) else markEnded(id, "lease_ended", message) end
return true
