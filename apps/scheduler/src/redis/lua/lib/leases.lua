-- The life of a lease. An attempt at a rollout is a lease with a `runId`.

local function deadlineOf(lease)
  return math.min(clockMs + lease.ttlMs, tonumber(lease.endsAtMs) or math.huge)
end

-- Redis keeps a much smaller sorted set as a list, in which fractions are slow to read.
local MANY_DEADLINES = 256
local hasManyDeadlines

-- Among many, a deadline is stored less a fraction of a millisecond, which shrinks between ticks. It
-- falls due at the same tick, but goes at the end of the set, not among thousands with one score.
local scoreOf = remembered(function(deadlineMs)
  if hasManyDeadlines == nil then hasManyDeadlines = redis.call("ZCARD", key.leaseDeadlines) >= MANY_DEADLINES end
  if not hasManyDeadlines then return string.format("%d", deadlineMs) end
  local sinceTickMs = realMs - (tickedAtMs or realMs)
  return string.format("%.4f", deadlineMs - 1 + math.min(math.max(sinceTickMs, 0) + 1, 9999) / 10000)
end)

local function renew(id, lease) redis.call("ZADD", key.leaseDeadlines, scoreOf(deadlineOf(lease)), id) end

local function stopWaiting(id, lease)
  leaveLane(lease.demand, id)
  count(key.pool, "waitingLeases", -1)
  if lease.wants then redis.call("HDEL", key.lease(id), "wants", "expects") end
end

local function markGranted(id, seats, maxLifeMs)
  redis.call("HSET", key.lease(id), "state", "granted", "seats", cjson.encode(seats),
    "grantedAtMs", realMs, "endsAtMs", clockMs + maxLifeMs)
end

local function termsOf(lease)
  return {
    ttlMs = tonumber(lease.ttlMs),
    maxLifeMs = tonumber(lease.maxLifeMs),
    grantedAtMs = tonumber(lease.grantedAtMs),
  }
end

-- The record stays for a while, so that a late or repeated request cannot bring the lease back.
local function markEnded(id, code, message)
  redis.call("HSET", key.lease(id),
    "version", FORMAT_VERSION, "state", "ended", "endCode", code, "endMessage", message)
  redis.call("PEXPIRE", key.lease(id), BOUNDS.endedLeaseMs)
end

local function isLive(lease) return lease ~= nil and lease.state ~= "ended" end

-- Whether the caller acts for one tenant (args.tenant), and the lease is not that tenant's to touch.
-- An attempt is its runner's alone.
local function isForeign(lease)
  if not args.tenant or not lease then return false end
  return lease.runId or lease.demand and decodeDemand(lease.demand).tenant ~= args.tenant
end

-- Whether Redis may have lost some or all of what it knew of a lease.
local function isForgotten(lease)
  return (lease == nil or lease.state == "granted" and lease.adopted == "partly") and mayAdopt()
end

-- Whether a lease's holder must show its grants before it may go on. A late request can have put a
-- lost lease back in the line, and its nodes may have named only some of its seats.
local function needsReclaim(lease)
  return isForgotten(lease) or isLive(lease) and (lease.state == "waiting" or lease.adopted == "partly")
end

local function endOf(lease)
  if lease then return { code = lease.endCode, message = lease.endMessage } end
  return { code = "lease_ended", message = "The lease has ended, or the scheduler never had it." }
end

-- How many leases this run of the script has ended, by cause, for the caller's metrics.
local leaseEnds = {}

-- Gives up whatever a live lease holds. It does not bring an attempt's successor.
local function closeLease(id, lease, code, message, cause)
  leaseEnds[cause or code] = (leaseEnds[cause or code] or 0) + 1
  if lease.state == "waiting" then
    stopWaiting(id, lease)
    announce("lease " .. id)
  else
    freeSeats(cjson.decode(lease.seats), decodeDemand(lease.demand))
  end
  if lease.runId then
    redis.call("HDEL", key.attempts(lease.runId), lease.rollout)
    redis.call("SREM", key.unclaimed, id)
    redis.call("SREM", key.outbox, id)
    if lease.runnerId then count(key.runnerBusy, lease.runnerId, -1) end
    -- Ended attempts are most of a busy pool's memory. Only a hash that is made anew is compact.
    redis.call("DEL", key.lease(id))
    redis.call("HSET", key.lease(id), "runId", lease.runId)
    if lease.claimId then redis.call("HSET", key.lease(id), "claimId", lease.claimId) end
  end
  redis.call("ZREM", key.leaseDeadlines, id)
  markEnded(id, code, message)
  announce("room")
end

local function failuresOf(runId, rollout)
  return cjson.decode(redis.call("HGET", key.failures(runId), rollout) or "[]")
end

local function cancellation(message) return { stage = "lease", cause = "cancelled", message = message } end

-- Causes that another node may well not share. With "away", the node may be about to go silent.
local NODE_CAUSES = {
  node_lost = "away", engine_failed = "away", command_cut = "here", sandbox_start_failed = "here",
  sandbox_killed = "here", image_pull_failed = "here", verifier_tools_unavailable = "here",
}

-- A demand's text names its lane, so it is edited rather than encoded again. `avoid` comes last.
local function avoiding(demand, nodeId)
  local plain = string.gsub(demand, ',"avoid":"[^"]*"}$', "}")
  return nodeId and string.sub(plain, 1, -2) .. ',"avoid":"' .. nodeId .. '"}' or plain
end

-- Follows an attempt that closed without a result. With no `failure`, it does not count.
local function requeue(lease, failure)
  local run = readHash(key.run(lease.runId))
  local rollout = tonumber(lease.rollout)
  local blame = failure and NODE_CAUSES[failure.cause]
  local nodeId = blame and cjson.decode(lease.seats)[1].nodeId
  local ticketId = addTicket(lease.runId, run.arrivedUs, avoiding(lease.demand, nodeId), rollout, rollout + 1)
  if blame then redis.call("HSET", key.ticket(ticketId), "avoidsUntilMs", clockMs + BOUNDS.avoidMs) end
  if blame == "away" then doubtNode(nodeId, "An attempt failed on it, and it has not reported since.") end
  local cancelMessage = lease.cancelMessage or run.cancelMessage
  if cancelMessage then return failTicket(ticketId, cancellation(cancelMessage)) end
  if not failure then return end
  local failures = failuresOf(lease.runId, rollout)
  failures[#failures + 1] = failure
  if #failures >= tonumber(run.maxAttempts) then return failTicket(ticketId, failure) end
  redis.call("HSET", key.failures(lease.runId), rollout, cjson.encode(failures))
end

-- Ends a lease without its holder's asking, or at the asking of somebody who is not its runner.
local function endLease(id, cause, message, known)
  local lease = known or readHash(key.lease(id))
  if not isLive(lease) then return end
  closeLease(id, lease, "lease_ended", message, cause)
  if lease.runId then
    -- An attempt that no runner claimed has not been tried.
    requeue(lease, lease.runnerId and { stage = "lease", cause = cause, message = message })
  end
end

local RENEWALS_PER_COMMAND = 500

-- Renews each lease that lives, and lists those whose work must stop and those to be reclaimed.
-- Renewals are much of a large pool's work, so this reads few fields and writes in bulk.
-- It also gives the announced policies of the attempts' runs, and the leases that are plain.
local function renewAll(ids, plainTtlMs)
  local stop, unknown, deadlines, policies, plain = {}, {}, {}, {}, {}
  local runOf = remembered(function(runId)
    local cancelMessage, policy = unpack(redis.call("HMGET", key.run(runId), "cancelMessage", "policy"))
    policies[runId] = policy or nil
    return { cancelMessage = cancelMessage }
  end)
  local wanted = { "state", "ttlMs", "endsAtMs", "adopted", "runId", "cancelMessage", args.tenant and "demand" }
  local record = {}
  for i, id in ipairs(ids) do
    record.state, record.ttlMs, record.endsAtMs, record.adopted, record.runId, record.cancelMessage, record.demand =
      unpack(redis.call("HMGET", key.lease(id), unpack(wanted)))
    local lease = record.state and record or nil
    local problem
    if isForeign(lease) then
      problem = endOf(nil)
    elseif needsReclaim(lease) then
      unknown[#unknown + 1] = id
    elseif not isLive(lease) then
      problem = endOf(readHash(key.lease(id)))
    end
    if lease and not problem then
      deadlines[#deadlines + 1] = scoreOf(deadlineOf(lease))
      deadlines[#deadlines + 1] = id
      if lease.state == "granted" and not lease.runId and not lease.adopted and tonumber(lease.ttlMs) == plainTtlMs
        and tonumber(lease.endsAtMs) >= clockMs + BOUNDS.plainMs + plainTtlMs then
        plain[#plain + 1] = id
      end
      local message = lease.runId and (lease.cancelMessage or runOf(lease.runId).cancelMessage)
      problem = message and { code = "cancelled", message = message }
    end
    if problem then stop[#stop + 1] = { leaseId = id, error = problem } end
    if #deadlines > 0 and (i % RENEWALS_PER_COMMAND == 0 or i == #ids) then
      redis.call("ZADD", key.leaseDeadlines, unpack(deadlines))
      deadlines = {}
    end
  end
  return { stop = stop, unknown = unknown }, policies, plain
end
