-- Taking back the leases that Redis lost, on the word of their nodes and holders. Of two grants of
-- one slot, the one with the higher fence stands.

-- The lease goes on from its first grant, so a loss of Redis does not lengthen its life.
local function reviveLease(grant, waiting)
  local id = grant.leaseId
  if waiting then stopWaiting(id, waiting) end
  local grantedAtMs = grant.grantedAtMs or realMs
  local leftMs = grant.maxLifeMs - math.max(realMs - grantedAtMs, 0)
  local demand = { kind = "lease", tenant = grant.tenant, priority = 0, slots = 1, resources = grant.resources }
  redis.call("HSET", key.lease(id), "version", FORMAT_VERSION, "state", "granted", "adopted", "partly",
    "demand", cjson.encode(demand), "seats", "[]", "label", waiting and waiting.label or "",
    "ttlMs", grant.ttlMs or args.leaseTtlMs, "maxLifeMs", grant.maxLifeMs,
    "grantedAtMs", grantedAtMs, "endsAtMs", clockMs + leftMs)
  local lease = readHash(key.lease(id))
  renew(id, lease)
  noteLoss()
  return lease
end

local function seatLease(lease, grant)
  local id, nodeId = grant.leaseId, grant.nodeId
  local seats = cjson.decode(lease.seats)
  seats[#seats + 1] = { nodeId = nodeId, nodeUrl = grant.nodeUrl, slot = grant.slot, fence = grant.fence }
  redis.call("HSET", key.lease(id), "seats", cjson.encode(seats))
  redis.call("HSET", key.holders(nodeId), grant.slot, id)
  redis.call("ZREM", key.freeSlots(nodeId), grant.slot)
  charge(nodeId, decodeDemand(lease.demand), 1)
  -- If the node never reports, it is lost like any other.
  redis.call("ZADD", key.nodesSeen, "NX", clockMs, nodeId)
  redis.call("ZREM", key.nodesLost, nodeId)
  announce("lease " .. id)
end

-- Says whether the grant's lease holds its slot, having adopted it if it could.
local function honour(grant)
  local id, nodeId, slot = grant.leaseId, grant.nodeId, grant.slot
  local holder = redis.call("HGET", key.holders(nodeId), slot)
  if holder == id then return true end

  local lastFence = countOf(key.fences(nodeId), slot)
  local isLatest = grant.fence > lastFence or grant.fence == lastFence and not holder
  local lease = readHash(key.lease(id))
  local mayReturn = isForgotten(lease) or lease ~= nil and lease.state == "waiting" and mayAdopt()
  if grant.fence > lastFence and (mayReturn or isRegistered(nodeId)) then
    -- The node refuses any fence below this one, whatever Redis remembers.
    redis.call("HSET", key.fences(nodeId), slot, grant.fence)
    if holder then endLease(holder, "lease_ended", "Its slot went to a later grant.") end
  end
  if not mayReturn then return false end

  if not isLatest then
    -- A lease holds all of its slots or none.
    local message = "Slot " .. slot .. " of node " .. nodeId .. " went to a later grant."
    if lease then endLease(id, "lease_ended", message) else markEnded(id, "lease_ended", message) end
    return false
  end
  if not lease or lease.state == "waiting" then lease = reviveLease(grant, lease) end
  seatLease(lease, grant)
  return true
end
