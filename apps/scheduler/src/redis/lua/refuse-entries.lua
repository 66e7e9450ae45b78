-- Take entries that can never fit out of their lane, unless a node has joined since the plan.
-- Args: demand, ids, message, nodeCount? (if the nodes are the cause)
-- Returns: whether this call refused any
if args.nodeCount and (awaitsNodes() or redis.call("ZCARD", key.nodesChanged) ~= args.nodeCount) then
  return false
end
local isRollouts = decodeDemand(args.demand).kind == "rollout"
local refused = false
for _, id in ipairs(args.ids) do
  if redis.call("ZSCORE", key.lane(args.demand), id) then
    refused = true
    if isRollouts then
      failTicket(id, { stage = "lease", cause = "never_fits", message = args.message })
    else
      closeLease(id, readHash(key.lease(id)), "never_fits", args.message)
    end
  end
end
return refused
