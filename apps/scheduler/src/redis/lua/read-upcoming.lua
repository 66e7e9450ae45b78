-- Read what is likely to start soon: the front of the line, and the announcements. Changes nothing.
-- Args: limit (leases and rollouts, shared between the lanes), known ({name: putAtUs} of announcements)
-- Returns: {depth, lanes, expectations ({wants: JSON}), runs ({id: createdAtMs}),
--           announcements: [{name, putAtUs, body? (unless known)}]}
local depth = math.ceil(args.limit / math.max(redis.call("SCARD", key.lanes), 1))
local lanes, expectations, runs = frontsOfLanes(depth), {}, {}
for _, lane in ipairs(lanes) do
  for _, entry in ipairs(lane.entries) do
    if entry.stop then
      local runId = redis.call("HGET", key.ticket(entry.id), "runId")
      runs[runId] = redis.call("HGET", key.run(runId), "createdAtMs")
    elseif entry.wants and not expectations[entry.wants] then
      expectations[entry.wants] = redis.call("HGET", key.lease(entry.id), "expects")
    end
  end
end

local announcements = {}
for i, name in ipairs(redis.call("ZRANGE", key.announcements, 0, -1)) do
  local putAtUs = redis.call("HGET", key.announcement(name), "putAtUs")
  local body = args.known[name] ~= putAtUs and redis.call("HGET", key.announcement(name), "body") or nil
  announcements[i] = { name = name, putAtUs = putAtUs, body = body }
end
return { depth = depth, lanes = lanes, expectations = expectations, runs = runs, announcements = announcements }
