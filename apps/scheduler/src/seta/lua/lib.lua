-- SETA's groups, on top of the pool's leases.
--
-- A group's lease holds the seats that it has reserved and no session uses, and is never shown to a
-- node. A session's claim is a lease of its own, into which one seat moves and from which it moves
-- back. So the end of a group's lease ends no sandbox, and no seat is ever free in between.
local SETA_VERSION = 1

-- hash: task_id to the JSON of {version, taskId, leaseId, untilMs, allocatedAtUs? (real),
--   epoch? (in which it was allocated), idleSinceMs? (only in a later one),
--   slots: [{nodeId, nodeUrl, slotId}], claims: {lease id: {nodeId, taskNames, atUs, isSurely}}}
-- A record counts while its lease lives. With no lease yet, or none needed, it counts until untilMs.
local GROUPS = key.pool .. ":seta:groups"
local CLAIMS = key.pool .. ":seta:claims" -- set: lease ids

local function saveGroup(group) redis.call("HSET", GROUPS, group.taskId, cjson.encode(group)) end

local function stateOf(leaseId) return redis.call("HGET", key.lease(leaseId), "state") end

local function unlessOver(json)
  local group = cjson.decode(json)
  local state = stateOf(group.leaseId)
  if state ~= "ended" and (state or clockMs < group.untilMs) then return group end
  redis.call("HDEL", GROUPS, group.taskId)
end

local function readGroup(taskId)
  local json = redis.call("HGET", GROUPS, taskId)
  return json and unlessOver(json) or nil
end

-- The allocated groups whose record holds `text`, oldest first. Looking for it saves decoding the rest.
local function groupsWith(text)
  local groups = {}
  for _, json in ipairs(redis.call("HVALS", GROUPS)) do
    local group = json:find(text, 1, true) and unlessOver(json)
    if group and group.allocatedAtUs then groups[#groups + 1] = group end
  end
  table.sort(groups, function(a, b) return a.allocatedAtUs < b.allocatedAtUs end)
  return groups
end

local function indexOn(nodeId, seats)
  for i, seat in ipairs(seats) do
    if seat.nodeId == nodeId then return i end
  end
end

local NAMED_FOR_IT, UNNAMED, NAMED_FOR_ANOTHER = 1, 2, 3

-- How likely it is that a session is of this group. SETA's client names one `<task>_<8 hex>`.
local function rankOf(group, taskNames)
  local task = group.taskId:match("^(.+)_%x%x%x%x%x%x%x%x$")
  for _, name in ipairs(taskNames) do
    if name == (task or group.taskId) then return NAMED_FOR_IT end
  end
  return task and NAMED_FOR_ANOTHER or UNNAMED
end

-- The groups that were given slots of a node, the likeliest first, down to `lastRank`.
local function groupsOn(nodeId, taskNames, lastRank)
  local groups, ranked = groupsWith(nodeId), {}
  for rank = NAMED_FOR_IT, lastRank do
    for _, group in ipairs(groups) do
      if indexOn(nodeId, group.slots) and rankOf(group, taskNames) == rank then
        ranked[#ranked + 1] = group
      end
    end
  end
  return ranked
end

-- Takes a seat on that node out of a group's lease. The caller gives it a holder, or frees it.
local function takeSeat(group, nodeId)
  local lease = readHash(key.lease(group.leaseId))
  local seats = cjson.decode(lease.seats)
  local index = indexOn(nodeId, seats)
  if not index then return nil end
  local seat = table.remove(seats, index)
  redis.call("HSET", key.lease(group.leaseId), "seats", cjson.encode(seats))
  return seat, lease
end

local function endGroup(group)
  redis.call("HDEL", GROUPS, group.taskId)
  if stateOf(group.leaseId) then
    endLease(group.leaseId, "lease_ended", "Its group was released.")
  else
    -- Its request may still be on the way.
    markEnded(group.leaseId, "lease_ended", "Its group was released.")
  end
end
