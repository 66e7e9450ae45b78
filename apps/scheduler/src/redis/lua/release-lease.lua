-- End a lease, waiting or granted. An unknown id is spent too: its request may still be on the way.
-- A tenant may not spend one while it could be another's that Redis has lost.
-- Args: leaseId, tenant?
-- Returns: false if the lease is another tenant's
local message = "The lease was released."
local lease = readHash(key.lease(args.leaseId))
if isForeign(lease) then return false end
if lease then
  endLease(args.leaseId, "lease_ended", message, lease)
elseif not (args.tenant and mayAdopt()) then
  markEnded(args.leaseId, "lease_ended", message)
end
return true
