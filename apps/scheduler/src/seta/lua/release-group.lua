-- End a group. A session on one of its seats may be another group's: if that group has a seat to
-- spare on the node, it frees that one and takes the session over. Only a session that is surely of
-- the released group ends with it. Any other runs on, and its seat is freed when it is taken down.
-- Args: taskId, leaseId? (to spare a later group with that task_id)
-- Returns: how many slots the group had
local group = readGroup(args.taskId)
if not group or group.leaseId ~= (args.leaseId or group.leaseId) then return 0 end
endGroup(group)

local function handOver(claimId, claim)
  for _, heir in ipairs(groupsOn(claim.nodeId, claim.taskNames, UNNAMED)) do
    -- A session cannot be of a group that came after it.
    if heir.allocatedAtUs <= claim.atUs then
      local seat, lease = takeSeat(heir, claim.nodeId)
      if seat then
        freeSeats({ seat }, cjson.decode(lease.demand))
        heir.claims[claimId] = claim
        return saveGroup(heir)
      end
    end
  end
end

for claimId, claim in pairs(group.claims) do
  if claim.isSurely then
    endLease(claimId, "lease_ended", "Its group was released.")
  elseif stateOf(claimId) == "granted" then
    handOver(claimId, claim)
  end
end
return #group.slots
