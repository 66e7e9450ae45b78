-- Give a waiting lease all of its slots, or none if the plan no longer holds. Its deadline stays,
-- so that a waiter that has died gains no time.
-- Args: leaseId, demand, placement: [{nodeId, slots}], quota? (of its tenant)
-- Returns: whether this call granted it
local id = args.leaseId
local lease = readHash(key.lease(id))
if not lease or lease.state ~= "waiting" or lease.demand ~= args.demand then return false end
local seats = takeSlots(id, decodeDemand(lease.demand), args.placement, args.quota)
if not seats then return false end
stopWaiting(id, lease)
markGranted(id, seats, lease.maxLifeMs)
announce("lease " .. id)
return true
