-- Count rollouts as recorded, each once, now that their results are in the store. A stored result
-- stands, so any attempt or ticket still meant for them ends here. With its last result a run
-- ends, and its secrets go.
-- Args: runId, rollouts, leaseId? (whose result it is)
-- Returns: {added, run?}
local runId = args.runId
if not isLiveRun(runId) then return { added = 0, run = statusOf(runId) } end

local added = 0
for _, rollout in ipairs(args.rollouts) do
  if redis.call("SETBIT", key.recorded(runId), rollout, 1) == 0 then
    added = added + 1
    redis.call("RPUSH", key.results(runId), rollout)
    redis.call("HDEL", key.failures(runId), rollout)
    local id = redis.call("HGET", key.attempts(runId), rollout)
    if id then
      closeLease(id, readHash(key.lease(id)), "lease_ended", "The rollout has its result.")
      if id == args.leaseId then redis.call("HSET", key.lease(id), "settled", 1) end
    else
      takeOffTicket(runId, rollout)
    end
  end
end

local run = readHash(key.run(runId))
if redis.call("LLEN", key.results(runId)) == tonumber(run.total) then
  local state = run.cancelMessage and "cancelled" or "finished"
  redis.call("HSET", key.run(runId), "state", state, "endedAtMs", realMs)
  redis.call("DEL", key.secrets(runId))
  redis.call("SREM", key.liveRuns, runId)
  redis.call("ZREM", key.runDeadlines, runId)
  redis.call("ZADD", key.endedRuns, realMs, runId)
end
if added > 0 then announce("run " .. runId) end
return { added = added, run = statusOf(runId) }
