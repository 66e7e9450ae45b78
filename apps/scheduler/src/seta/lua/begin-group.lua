-- Take a task_id for a group whose lease is about to be asked for.
-- Args: taskId, leaseId, pendingMs, maxGroups
-- Returns: "begun" | "held" | "too_many"
local group = readGroup(args.taskId)
if group then return group.leaseId == args.leaseId and "begun" or "held" end
if redis.call("HLEN", GROUPS) >= args.maxGroups then return "too_many" end
saveGroup({
  version = SETA_VERSION, taskId = args.taskId, leaseId = args.leaseId,
  untilMs = clockMs + args.pendingMs, slots = {}, claims = {},
})
return "begun"
