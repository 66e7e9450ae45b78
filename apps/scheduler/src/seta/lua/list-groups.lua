-- List the allocated groups, and drop what is left of those, and of claims, that are over.
-- A group of an earlier epoch may have been released since, and its client will not say so again.
-- So it ends once it has gone `doubtMs` without a session.
-- Args: doubtMs
-- Returns: [{taskId, ageMs, slots}]
for _, id in ipairs(redis.call("SMEMBERS", CLAIMS)) do
  if stateOf(id) ~= "granted" then redis.call("SREM", CLAIMS, id) end
end

local function hasSession(group)
  for id in pairs(group.claims) do
    if stateOf(id) == "granted" then return true end
  end
end

local function seemsReleased(group)
  if group.epoch == redis.call("HGET", key.pool, "epoch") then return false end
  if hasSession(group) or not group.idleSinceMs then
    group.idleSinceMs = clockMs
    saveGroup(group)
  end
  return clockMs - group.idleSinceMs >= args.doubtMs
end

local groups = {}
for _, group in ipairs(groupsWith("")) do
  if seemsReleased(group) then
    endGroup(group)
  else
    local ageMs = (realUs - group.allocatedAtUs) / 1000
    groups[#groups + 1] = { taskId = group.taskId, ageMs = ageMs, slots = group.slots }
  end
end
return groups
