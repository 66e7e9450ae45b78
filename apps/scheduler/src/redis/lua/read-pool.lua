-- Read what a plan needs. Changes nothing. Within one epoch, only the nodes that changed after
-- `revision` are sent.
-- Args: epoch?, revision, depth (entries from the front of each lane)
-- Returns: {epoch?, revision, isWhole, clockMs, nowUs, nodes, lanes, tenantSlots, runners,
--           runnerRoom, waiting, isSettling, awaitsNodes, hasOutbox, hasFailedTickets}
local epoch = redis.call("HGET", key.pool, "nodesEpoch") or nil
local isWhole = epoch == nil or epoch ~= args.epoch

local nodes = {}
local after = isWhole and "-inf" or args.revision + 1
for i, id in ipairs(redis.call("ZRANGEBYSCORE", key.nodesChanged, after, "+inf")) do
  nodes[i] = readHash(key.node(id))
  nodes[i].nodeId = id
  nodes[i].isDrained = redis.call("SISMEMBER", key.nodesDrained, id) == 1
end

local lanes = {}
for i, demand in ipairs(args.depth > 0 and redis.call("SMEMBERS", key.lanes) or {}) do
  local isRollouts = decodeDemand(demand).kind == "rollout"
  local front = redis.call("ZRANGE", key.lane(demand), 0, args.depth - 1, "WITHSCORES")
  local entries, wanted = {}, args.depth
  for at = 1, #front, 2 do
    local entry = { id = front[at], arrivedUs = front[at + 1], next = 0, stop = 1 }
    if isRollouts then
      local ticket = redis.call("HMGET", key.ticket(entry.id), "next", "stop", "avoidsUntilMs")
      entry.next, entry.stop, entry.isAvoiding = ticket[1], ticket[2], clockMs < tonumber(ticket[3] or 0)
    end
    entries[#entries + 1] = entry
    wanted = wanted - (entry.stop - entry.next)
    if wanted <= 0 then break end
  end
  lanes[i] = { id = demand, entries = entries }
end

local runners = liveRunners()
return {
  epoch = epoch,
  revision = countOf(key.pool, "nodesRevision"),
  isWhole = isWhole,
  clockMs = clockMs,
  nowUs = realUs,
  nodes = nodes,
  lanes = lanes,
  tenantSlots = readHash(key.tenantSlots) or {},
  runners = runners,
  runnerRoom = runnerRoom(runners),
  waiting = waitingCount(),
  isSettling = isSettling(),
  awaitsNodes = awaitsNodes(),
  hasOutbox = redis.call("EXISTS", key.outbox) == 1,
  hasFailedTickets = redis.call("EXISTS", key.failedTickets) == 1,
}
