-- Cancel a run, unless it is over or cancelled already.
-- Args: runId
-- Returns: {run?}
cancelRun(args.runId, "The run was cancelled.")
return { run = statusOf(args.runId) }
