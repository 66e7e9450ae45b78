-- Renew leases. One that has ended stays ended.
-- Args: leaseIds
-- Returns: {stop: [{leaseId, error}]}
return { stop = renewAll(args.leaseIds) }
