-- Strike the attempts whose jobs are now in BullMQ from the outbox, and read the next ones.
-- Args: posted (lease ids), limit
-- Returns: {leaseIds}
for _, id in ipairs(args.posted) do redis.call("SREM", key.outbox, id) end
return { leaseIds = redis.call("SRANDMEMBER", key.outbox, args.limit) }
