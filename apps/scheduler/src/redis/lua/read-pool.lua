-- Read what a plan needs. Changes nothing. Within one epoch, only the nodes that changed after
-- `revision` are sent, and of what they report only the parts that may have changed.
-- Args: epoch?, revision, depth (units from the front of each lane; 0 also leaves out images and warm)
-- Returns: {epoch?, revision, isWhole, clockMs, nowUs, nodes, lanes, tenantSlots, runners,
--           runnerRoom, waiting, isSettling, awaitsNodes, hasOutbox, hasFailedTickets}
local epoch = redis.call("HGET", key.pool, "nodesEpoch") or nil
local isWhole = epoch == nil or epoch ~= args.epoch

local nodes = {}
local hasDrained = redis.call("EXISTS", key.nodesDrained) == 1
local since = isWhole and -1 or args.revision
for i, id in ipairs(redis.call("ZRANGEBYSCORE", key.nodesChanged, since + 1, "+inf")) do
  local name = key.node(id)
  local at = redis.call("HMGET", name, "describedAt", "reportedAt", "problem", "seenAtMs", "starting",
    "usedSlots", "usedMilliCpus", "usedMemoryMiB")
  local node = {
    nodeId = id, isDrained = hasDrained and redis.call("SISMEMBER", key.nodesDrained, id) == 1,
    problem = at[3] or nil, seenAtMs = at[4], starting = at[5] or nil,
    usedSlots = at[6] or nil, usedMilliCpus = at[7] or nil, usedMemoryMiB = at[8] or nil,
  }
  if (tonumber(at[1]) or 0) > since then node.url, node.capacity = unpack(redis.call("HMGET", name, "url", "capacity")) end
  if args.depth > 0 then
    if node.url then node.images = redis.call("HGET", name, "images") or nil end
    if (tonumber(at[2]) or 0) > since then node.warm = redis.call("HGET", name, "warm") or nil end
  end
  nodes[i] = node
end

local lanes = args.depth > 0 and frontsOfLanes(args.depth) or {}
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
