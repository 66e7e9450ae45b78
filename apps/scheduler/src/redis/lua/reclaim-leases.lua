-- Adopt leases on their holders' word. One that cannot be adopted whole is ended.
-- Args: leaseTtlMs, leases: [{grants, attempt?: {runId, rollout, earlierFailures, runnerId, claimId}}]
-- Returns: true
local function honourAll(grants)
  for _, grant in ipairs(grants) do
    if not honour(grant) then return false end
  end
  return true
end

-- Of two attempts at one rollout, one that no runner has begun gives way, and so does the older
-- of two that were reclaimed: it had ended before the loss.
local function displaceRival(attempt, lease)
  local id = redis.call("HGET", key.attempts(attempt.runId), attempt.rollout)
  local rival = id and readHash(key.lease(id))
  if not rival then return end
  if not rival.runnerId or rival.adopted and tonumber(rival.grantedAtMs) < tonumber(lease.grantedAtMs) then
    closeLease(id, rival, "lease_ended", "Another attempt at its rollout is under way.")
    requeue(rival)
  end
end

local function resume(id, attempt)
  local runId, rollout = attempt.runId, attempt.rollout
  displaceRival(attempt, readHash(key.lease(id)))
  local _, ticket = ticketWith(runId, rollout)
  if not ticket or ticket.failure then
    return endLease(id, "lease_ended", "Its rollout has a result, or another attempt.")
  end
  takeOffTicket(runId, rollout)
  redis.call("HSET", key.lease(id), "demand", ticket.demand, "label", "run " .. runId, "runId", runId,
    "rollout", rollout, "runnerId", attempt.runnerId, "claimId", attempt.claimId)
  redis.call("HSET", key.attempts(runId), rollout, id)
  count(key.runnerBusy, attempt.runnerId, 1)
  if #attempt.earlierFailures > #failuresOf(runId, rollout) then
    redis.call("HSET", key.failures(runId), rollout, cjson.encode(attempt.earlierFailures))
  end
end

for _, held in ipairs(args.leases) do
  local id = held.grants[1].leaseId
  if needsReclaim(readHash(key.lease(id))) then
    if honourAll(held.grants) then
      redis.call("HSET", key.lease(id), "adopted", "wholly")
      if held.attempt then resume(id, held.attempt) end
    else
      endLease(id, "lease_ended", "Redis lost the lease, and its slots were not all claimed in time.")
    end
  end
end
return true
