-- Read the front of one ticket whose rollouts have failed without a runner's result. Changes nothing.
-- Args: limit
-- Returns: {ticket?: {runId, createdAtMs, from, stop, failure, earlierFailures (one list for each rollout read)}}
local id = redis.call("SRANDMEMBER", key.failedTickets)
if not id then return {} end
local ticket = readHash(key.ticket(id))
local from, stop = tonumber(ticket.next), tonumber(ticket.stop)
local earlierFailures = {}
for rollout = from, math.min(from + args.limit, stop) - 1 do
  earlierFailures[#earlierFailures + 1] = failuresOf(ticket.runId, rollout)
end
return {
  ticket = {
    runId = ticket.runId,
    createdAtMs = countOf(key.run(ticket.runId), "createdAtMs"),
    from = from,
    stop = stop,
    failure = cjson.decode(ticket.failure),
    earlierFailures = earlierFailures,
  },
}
