-- Give a waiting lease all of its slots, or none if the plan no longer holds. Its deadline stays,
-- so that a waiter that has died gains no time, unless it is there to hear of the grant.
-- Args: leaseId, demand, placement: [{nodeId, slots}], quota? (of its tenant),
--       isAwaited? (the caller has the holder on the line)
-- Returns: whether this call granted it; in place of true, if it is awaited, what ask-lease would
local id = args.leaseId
local lease = readFields(key.lease(id), "state", "demand", "wants", "ttlMs", "maxLifeMs")
if lease.state ~= "waiting" or lease.demand ~= args.demand then return false end
local seats = takeSlots(id, decodeDemand(lease.demand), args.placement, args.quota)
if not seats then return false end
stopWaiting(id, lease)
markGranted(id, seats, lease.maxLifeMs)
announce("lease " .. id)
if not args.isAwaited then return true end
lease.grantedAtMs, lease.endsAtMs = realMs, clockMs + lease.maxLifeMs
renew(id, lease)
return { state = "granted", seats = seats, terms = termsOf(lease) }
