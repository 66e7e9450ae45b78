-- Every key of the pool, and so its stored format. KEYS[1] is the pool's own record; its name is
-- a hash tag that starts all the others. Times are on the pool clock unless they say "real".
local FORMAT_VERSION = 1
local POOL = KEYS[1]

local function named(before, after)
  return function(id) return POOL .. before .. id .. (after or "") end
end

local laneNames = {}

local key = {
  -- hash: version, storeId, createdAtMs (real), clockMs, tickedAtMs (real), nodesEpoch, nodesRevision,
  -- waitingLeases, waitingRollouts, turn:<name> (when last taken); of the epoch: epoch,
  -- replicationId, isRebuilding, adoptsUntilMs, settlesAtMs (after a loss), hasHistory
  pool = POOL,
  -- channel: lines of "room", "lease <id>" or "run <id>"
  events = POOL .. ":events",

  nodesSeen = POOL .. ":nodes:seen", -- zset: node id by its last report
  nodesChanged = POOL .. ":nodes:changed", -- zset: node id by nodesRevision
  nodesLost = POOL .. ":nodes:lost", -- zset: node id by when its leases were ended
  nodesDrained = POOL .. ":nodes:drained", -- set: node ids
  -- hash: version, url, capacity (JSON, with notEnforced), problem, seenAtMs, starting,
  -- images (keys, with spaces between), warm (JSON), reportedAt and describedAt (the nodesRevision
  -- of its last report, and of the last that changed its url, capacity or images),
  -- slots, milliCpus, memoryMiB, usedSlots, usedMilliCpus, usedMemoryMiB;
  -- only the last three, for a node that is known only from the holders of its slots
  node = named(":node:"),
  freeSlots = named(":node:", ":free"), -- zset: slot by when it was freed (real)
  holders = named(":node:", ":holders"), -- hash: slot to lease id
  fences = named(":node:", ":fences"), -- hash: slot to its last fence

  -- A demand is the JSON of {kind, tenant, priority, slots, resources, requires?, avoid?}. Entries
  -- with one demand share a lane, so the fronts of the lanes decide what runs next.
  lanes = POOL .. ":lanes", -- set: demands
  -- zset: lease or ticket id by its arrival (real microseconds)
  lane = function(demand)
    laneNames[demand] = laneNames[demand] or POOL .. ":lane:" .. redis.sha1hex(demand)
    return laneNames[demand]
  end,
  tenantSlots = POOL .. ":tenants:slots", -- hash: tenant to the slots that it holds

  -- hash: version, state (waiting, granted, ended), demand, label, ttlMs, maxLifeMs;
  -- while waiting: expects (JSON), wants (its image and sandbox keys);
  -- once granted: seats (JSON of [{nodeId, nodeUrl, slot, fence}]), grantedAtMs (real), endsAtMs;
  -- for an attempt: runId, rollout, runnerId, claimId, cancelMessage (if it is cancelled alone);
  -- once ended: endCode, endMessage, settled, and of an attempt's other fields only runId and claimId;
  -- once adopted: adopted (partly, or wholly once its holder has named every seat)
  lease = named(":lease:"),
  leaseDeadlines = POOL .. ":leases:deadlines", -- zset: lease id by its expiry, once rounded up

  runs = POOL .. ":runs", -- zset: run id by its creation (real)
  runsOf = named(":tenant:", ":runs"), -- zset: the same, for one tenant
  liveRuns = POOL .. ":runs:live", -- set: runs that lack a result
  endedRuns = POOL .. ":runs:ended", -- zset: run id by its end (real)
  admissions = POOL .. ":runs:admitted", -- zset: "<rollouts> <run id>" by when its room lapses
  runDeadlines = POOL .. ":runs:deadlines", -- zset: run id by when it counts as abandoned
  -- hash: version, name, tenant, priority, state, createdAtMs (real), arrivedUs (real), total,
  -- maxAttempts, abandonAfterMs, cancelCode, cancelMessage, endedAtMs (real), policy (JSON) and
  -- policyRevision (once one is announced),
  -- isSummary (an ended run read back from the store: it has no other key)
  run = named(":run:"),
  secrets = named(":run:", ":secrets"), -- string: sealed JSON, or empty for none; while the run is live
  results = named(":run:", ":results"), -- list: rollouts in the order of recording
  recorded = named(":run:", ":recorded"), -- bitmap: by rollout
  attempts = named(":run:", ":attempts"), -- hash: rollout to the lease of its current attempt
  failures = named(":run:", ":failures"), -- hash: rollout to the JSON of its failures so far
  tickets = named(":run:", ":tickets"), -- zset: ticket id by its stop

  -- A ticket stands for the rollouts [next, stop) of a run. It waits in a lane, or has a failure
  -- that is to be stored as the result of each of them.
  ticket = named(":ticket:"), -- hash: version, runId, next, stop, demand, failure (JSON), avoidsUntilMs
  failedTickets = POOL .. ":tickets:failed", -- set: ticket ids

  announcements = POOL .. ":announcements", -- zset: "<owner>/<id>" by its expiry
  announcement = named(":announcement:"), -- hash: version, tenant, putAtUs (real), body (JSON)

  watched = POOL .. ":watched", -- zset: an attempt's lease id by when its watch lapses (real)
  progress = named(":lease:", ":progress"), -- string: JSON, while the attempt is watched

  targets = POOL .. ":targets", -- hash: a daemon's URL to the JSON of its MetricsTarget
  targetDeadlines = POOL .. ":targets:deadlines", -- zset: a daemon's URL by its expiry

  runnersSeen = POOL .. ":runners:seen", -- zset: runner id by its last report
  runnerCapacity = POOL .. ":runners:capacity", -- hash: runner id to the attempts that it takes
  runnerBusy = POOL .. ":runners:busy", -- hash: runner id to the attempts that it has claimed
  unclaimed = POOL .. ":attempts:unclaimed", -- set: lease ids
  outbox = POOL .. ":attempts:outbox", -- set: lease ids whose job may not be in BullMQ yet
}

-- Padded, so that a retry sorts before the rest of its run among tickets of one age.
local function ticketIdOf(runId, stop) return string.format("%s/%09d", runId, stop) end
