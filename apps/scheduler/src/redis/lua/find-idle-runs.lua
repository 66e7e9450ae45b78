-- Pick out the runs that are not live in Redis. Changes nothing.
-- Args: runIds
-- Returns: {runIds}
local idle = {}
for _, runId in ipairs(args.runIds) do
  if not isLiveRun(runId) then idle[#idle + 1] = runId end
end
return { runIds = idle }
