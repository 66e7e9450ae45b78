-- Give a session a seat that a group has reserved on its node, as a lease of its own. Until
-- `isLastTry`, groups that are named for other tasks are spared, since a free slot would be better.
-- By then the lease may be in the line for a free one: it is granted here, or leaves the line.
-- Args: leaseId, nodeId, taskNames, isLastTry, demand, label, ttlMs, maxLifeMs
-- Returns: {state: "granted", seat, terms} | {state: "none"} | {state: "settling"}
--        | {state: "ended", error}
local id, nodeId = args.leaseId, args.nodeId

local function granted()
  local lease = readHash(key.lease(id))
  renew(id, lease)
  redis.call("SADD", CLAIMS, id)
  return { state = "granted", seat = cjson.decode(lease.seats)[1], terms = termsOf(lease) }
end

local function moveIn(seat)
  seat.fence = math.max(countOf(key.fences(nodeId), seat.slot) + 1, realMs)
  redis.call("HSET", key.fences(nodeId), seat.slot, seat.fence)
  redis.call("HSET", key.holders(nodeId), seat.slot, id)
  redis.call("DEL", key.lease(id))
  redis.call("HSET", key.lease(id), "version", FORMAT_VERSION, "demand", args.demand,
    "label", args.label, "ttlMs", args.ttlMs, "maxLifeMs", args.maxLifeMs)
  markGranted(id, { seat }, args.maxLifeMs)
end

local state = stateOf(id)
if state == "granted" then return granted() end
if state == "ended" then return { state = "ended", error = endOf(readHash(key.lease(id))) } end
-- A stale Redis may show a seat as unused while a session that has yet to be reported runs on it.
if isSettling() then return { state = "settling" } end
if state == "waiting" then
  if not args.isLastTry then return { state = "none" } end
  endLease(id, "lease_ended", "Node " .. nodeId .. " had no slot for it.")
end

local groups = groupsOn(nodeId, args.taskNames, args.isLastTry and NAMED_FOR_ANOTHER or UNNAMED)
for _, group in ipairs(groups) do
  local seat = takeSeat(group, nodeId)
  if seat then
    moveIn(seat)
    local isSurely = #groups == 1 and rankOf(group, args.taskNames) == NAMED_FOR_IT
    group.claims[id] = { nodeId = nodeId, taskNames = args.taskNames, atUs = realUs, isSurely = isSurely }
    saveGroup(group)
    return granted()
  end
end
return { state = "none" }
