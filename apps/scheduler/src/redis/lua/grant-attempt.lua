-- Start an attempt at a ticket's next rollout, if a slot and a runner still have room for it. Its
-- job goes into the outbox in the same step, so a crash cannot lose it.
-- Args: ticketId, rollout, demand, leaseId (new), placement, quota?, ttlMs, maxLifeMs
-- Returns: whether this call granted it
local id = args.leaseId
local ticket = readHash(key.ticket(args.ticketId))
if not ticket or ticket.failure or tonumber(ticket.next) ~= args.rollout or ticket.demand ~= args.demand
  or redis.call("EXISTS", key.lease(id)) == 1 or not hasRunnerRoom() then
  return false
end
local seats = takeSlots(id, decodeDemand(ticket.demand), args.placement, args.quota)
if not seats then return false end
advanceTicket(args.ticketId, ticket, args.rollout + 1)
redis.call("HSET", key.lease(id), "version", FORMAT_VERSION, "demand", ticket.demand,
  "label", "run " .. ticket.runId, "ttlMs", args.ttlMs, "maxLifeMs", args.maxLifeMs,
  "runId", ticket.runId, "rollout", args.rollout)
markGranted(id, seats, args.maxLifeMs)
renew(id, readHash(key.lease(id)))
redis.call("HSET", key.attempts(ticket.runId), args.rollout, id)
redis.call("SADD", key.unclaimed, id)
runnerRoomLeft = runnerRoomLeft - 1
redis.call("SADD", key.outbox, id)
return true
