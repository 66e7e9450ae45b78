-- End every group and every claim, and no other lease.
-- Args: none
-- Returns: the task_ids of the groups
local taskIds = {}
for i, group in ipairs(groupsWith("")) do
  taskIds[i] = group.taskId
  endGroup(group)
end
for _, id in ipairs(redis.call("SMEMBERS", CLAIMS)) do
  endLease(id, "lease_ended", "POST /cleanup ended it.")
end
redis.call("DEL", CLAIMS)
return taskIds
