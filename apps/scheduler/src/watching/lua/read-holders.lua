-- List the leases on a node's slots. Changes nothing.
-- Args: nodeId
-- Returns: [{slot, leaseId, tenant, label, heldMs, attempt?: {runId, createdAtMs, rollout}}]
local holders = {}
for slot, id in pairs(readHash(key.holders(args.nodeId)) or {}) do
  local lease = readHash(key.lease(id))
  local createdAtMs = lease.runId and redis.call("HGET", key.run(lease.runId), "createdAtMs")
  holders[#holders + 1] = {
    slot = tonumber(slot),
    leaseId = id,
    tenant = decodeDemand(lease.demand).tenant,
    label = lease.label or "",
    heldMs = math.max(realMs - (lease.grantedAtMs or realMs), 0),
    attempt = createdAtMs
      and { runId = lease.runId, createdAtMs = tonumber(createdAtMs), rollout = tonumber(lease.rollout) }
      or nil,
  }
end
return holders
