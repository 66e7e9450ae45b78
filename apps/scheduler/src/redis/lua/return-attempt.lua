-- End an attempt on its runner's word, and put its rollout back in the line. Without a failure the
-- attempt does not count. An attempt that is over, or has another claim, is left alone.
-- Args: leaseId, claimId, failure?
-- Returns: whether this call ended it
local id = args.leaseId
local lease = readHash(key.lease(id))
if isForgotten(lease) and not args.failure then
  -- Its rollout is in the line already.
  local message = "The attempt's runner returned it."
  if lease then endLease(id, "lease_ended", message) else markEnded(id, "lease_ended", message) end
  return true
end
if not isLive(lease) or not lease.runId or (lease.claimId or args.claimId) ~= args.claimId then
  return false
end
closeLease(id, lease, "lease_ended", "The attempt's runner returned it.")
if args.failure then redis.call("HSET", key.lease(id), "settled", 1) end
requeue(lease, args.failure)
return true
