-- List the allocated groups, and drop what is left of those, and of claims, that are over.
-- Args: none
-- Returns: [{taskId, ageMs, slots}]
for _, id in ipairs(redis.call("SMEMBERS", CLAIMS)) do
  if stateOf(id) ~= "granted" then redis.call("SREM", CLAIMS, id) end
end
local groups = {}
for i, group in ipairs(groupsWith("")) do
  local ageMs = (realUs - group.allocatedAtUs) / 1000
  groups[i] = { taskId = group.taskId, ageMs = ageMs, slots = group.slots }
end
return groups
