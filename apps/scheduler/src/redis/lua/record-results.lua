-- Count the rollouts [from, to) as recorded, each once, now that their results are in the store.
-- A stored result stands, so any attempt or ticket still meant for them ends here. With its last
-- result a run ends, and its secrets go.
-- Args: runId, from, to, stop (of the ticket that may hold them), leaseId? (whose result it is)
-- Returns: {added}
local runId = args.runId
local run = readHash(key.run(runId))
if not run then return { added = 0 } end

local added = 0
for rollout = args.from, args.to - 1 do
  if redis.call("SETBIT", key.recorded(runId), rollout, 1) == 0 then
    added = added + 1
    redis.call("RPUSH", key.results(runId), rollout)
    redis.call("HDEL", key.failures(runId), rollout)
    local id = redis.call("HGET", key.attempts(runId), rollout)
    if id then
      closeLease(id, readHash(key.lease(id)), "lease_ended", "The rollout has its result.")
      if id == args.leaseId then redis.call("HSET", key.lease(id), "settled", 1) end
    end
  end
end

local ticketId = ticketIdOf(runId, args.stop)
local ticket = readHash(key.ticket(ticketId))
if ticket and tonumber(ticket.next) >= args.from and tonumber(ticket.next) < args.to then
  advanceTicket(ticketId, ticket, args.to)
end

if added == 0 then return { added = 0 } end
if redis.call("LLEN", key.results(runId)) == tonumber(run.total) then
  local state = run.cancelMessage and "cancelled" or "finished"
  redis.call("HSET", key.run(runId), "state", state, "endedAtMs", realMs)
  redis.call("DEL", key.secrets(runId))
  redis.call("SREM", key.liveRuns, runId)
  redis.call("ZREM", key.runDeadlines, runId)
end
announce("run " .. runId)
return { added = added }
