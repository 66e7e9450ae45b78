-- End a lease, waiting or granted. An unknown id is spent too: its request may still be on the way.
-- Args: leaseId
-- Returns: true
local message = "The lease was released."
if redis.call("EXISTS", key.lease(args.leaseId)) == 1 then
  endLease(args.leaseId, "lease_ended", message)
else
  markEnded(args.leaseId, "lease_ended", message)
end
return true
