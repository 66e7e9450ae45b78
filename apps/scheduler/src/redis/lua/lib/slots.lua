-- Who holds which slot, and how much room nodes and runners have left.

local function isRegistered(nodeId) return redis.call("HEXISTS", key.node(nodeId), "version") == 1 end

-- Nobody reads in the middle of a run of a script, so all of its changes share one revision.
local revision
local marked = {}

local function markChanged(nodeId, isSurelyRegistered)
  if not marked[nodeId] and (isSurelyRegistered or isRegistered(nodeId)) then
    revision = revision or redis.call("HINCRBY", key.pool, "nodesRevision", 1)
    redis.call("ZADD", key.nodesChanged, revision, nodeId)
    marked[nodeId] = true
  end
  return revision
end

-- The node gets no work until its next report.
local function doubtNode(nodeId, problem)
  if isRegistered(nodeId) and redis.call("HSETNX", key.node(nodeId), "problem", problem) == 1 then
    markChanged(nodeId)
  end
end

-- Rounds as the plan does.
local function costOf(demand)
  return math.ceil((demand.resources.cpus or 0) * 1000 - 1e-6), demand.resources.memoryMiB or 0
end

local function charge(nodeId, demand, slots, isSurelyRegistered)
  local milliCpus, memoryMiB = costOf(demand)
  local node = key.node(nodeId)
  count(node, "usedSlots", slots)
  count(node, "usedMilliCpus", slots * milliCpus)
  count(node, "usedMemoryMiB", slots * memoryMiB)
  count(key.tenantSlots, demand.tenant, slots)
  markChanged(nodeId, isSurelyRegistered)
end

local function fits(slots, cost, used, limit)
  return cost == 0 or (used or 0) + slots * cost <= tonumber(limit)
end

-- The node's address, if it is well and has room.
local function urlIfRoom(nodeId, demand, slots)
  local url, problem, seenAtMs, usedSlots, maxSlots, usedMilliCpus, maxMilliCpus, usedMemoryMiB, maxMemoryMiB =
    unpack(redis.call("HMGET", key.node(nodeId), "url", "problem", "seenAtMs", "usedSlots", "slots",
      "usedMilliCpus", "milliCpus", "usedMemoryMiB", "memoryMiB"))
  if not url or problem or clockMs - seenAtMs > BOUNDS.silentMs then return false end
  if redis.call("SISMEMBER", key.nodesDrained, nodeId) == 1 then return false end
  local milliCpus, memoryMiB = costOf(demand)
  return fits(slots, 1, usedSlots, maxSlots)
    and fits(slots, milliCpus, usedMilliCpus, maxMilliCpus)
    and fits(slots, memoryMiB, usedMemoryMiB, maxMemoryMiB)
    and url
end

local function isWhole(placement, demand)
  local slots, named = 0, {}
  for _, share in ipairs(placement) do
    if share.slots < 1 or named[share.nodeId] then return false end
    slots, named[share.nodeId] = slots + share.slots, true
  end
  return slots == demand.slots
end

-- Asked once for all the grants in one run of a script.
local isHeldBack

-- `placement` is [{nodeId, slots}]. Returns the seats taken, or nil having changed nothing.
local function takeSlots(leaseId, demand, placement, quota)
  if isHeldBack == nil then isHeldBack = isSettling() end
  if isHeldBack or not isWhole(placement, demand) then return nil end
  if quota and countOf(key.tenantSlots, demand.tenant) + demand.slots > quota then return nil end
  local urls = {}
  for i, share in ipairs(placement) do
    urls[i] = urlIfRoom(share.nodeId, demand, share.slots)
    if not urls[i] then return nil end
  end
  local seats = {}
  for i, share in ipairs(placement) do
    local nodeId, nodeUrl = share.nodeId, urls[i]
    for _ = 1, share.slots do
      -- The slot that has been free longest is the least likely to be tearing down.
      local slot = tonumber(redis.call("ZPOPMIN", key.freeSlots(nodeId))[1])
      -- The real time keeps fences rising when Redis has forgotten the last one.
      local fence = math.max(countOf(key.fences(nodeId), slot) + 1, realMs)
      redis.call("HSET", key.fences(nodeId), slot, fence)
      redis.call("HSET", key.holders(nodeId), slot, leaseId)
      seats[#seats + 1] = { nodeId = nodeId, nodeUrl = nodeUrl, slot = slot, fence = fence }
    end
    charge(nodeId, demand, share.slots, true)
    count(key.node(nodeId), "starting", share.slots)
  end
  return seats
end

local function freeSeats(seats, demand)
  for _, seat in ipairs(seats) do
    redis.call("HDEL", key.holders(seat.nodeId), seat.slot)
    local slots = countOf(key.node(seat.nodeId), "slots")
    if seat.slot < slots then
      redis.call("ZADD", key.freeSlots(seat.nodeId), realMs, seat.slot)
    end
    charge(seat.nodeId, demand, -1, slots > 0)
  end
end

local function liveRunners()
  local runners = {}
  local since = clockMs - BOUNDS.silentMs
  for i, id in ipairs(redis.call("ZRANGEBYSCORE", key.runnersSeen, since, "+inf")) do
    runners[i] = {
      runnerId = id, capacity = countOf(key.runnerCapacity, id), busy = countOf(key.runnerBusy, id),
    }
  end
  return runners
end

local function runnerRoom(runners)
  local room = -redis.call("SCARD", key.unclaimed)
  for _, runner in ipairs(runners) do room = room + math.max(runner.capacity - runner.busy, 0) end
  return room
end

-- Counted once for all the grants in one run of a script.
local runnerRoomLeft
local function hasRunnerRoom()
  runnerRoomLeft = runnerRoomLeft or runnerRoom(liveRunners())
  return runnerRoomLeft >= 1
end
