-- Cancel a run, unless it is over or cancelled already.
-- Args: runId, message?
-- Returns: {run?}
cancelRun(args.runId, args.message or "The run was cancelled.")
return { run = statusOf(args.runId) }
