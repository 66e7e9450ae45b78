-- Renew leases. One that has ended stays ended.
-- A lease is plain if it is granted, is no attempt, was not adopted, lives by `plainTtlMs`, and is
-- more than BOUNDS.plainMs from the renewal that its maximum life cuts short. For that long, and
-- within the epoch, it can only end, which takes its deadline away. So its record need not be read.
-- Args: leaseIds, tenant?, plainTtlMs?, plainIds? (more leases, which earlier calls for this tenant
--       called plain), since? ({epoch, clockMs}, no later than those calls)
-- Returns: {stop: [{leaseId, error}], unknown, plain (of those that it read), epoch, clockMs}
local epoch = redis.call("HGET", key.pool, "epoch")
local ids, plainIds, since = args.leaseIds, args.plainIds or {}, args.since
local isRecent = since and since.epoch == epoch and clockMs <= since.clockMs + BOUNDS.plainMs

for from = 1, #plainIds, RENEWALS_PER_COMMAND do
  local to = math.min(from + RENEWALS_PER_COMMAND - 1, #plainIds)
  local score, deadlines = scoreOf(clockMs + args.plainTtlMs), {}
  for i = 1, to - from + 1 do deadlines[2 * i - 1], deadlines[2 * i] = score, plainIds[from + i - 1] end
  if not isRecent or redis.call("ZADD", key.leaseDeadlines, "XX", "CH", unpack(deadlines)) <= to - from then
    for i = from, to do ids[#ids + 1] = plainIds[i] end
  end
end

local reply, _, plain = renewAll(ids, args.plainTtlMs)
reply.plain, reply.epoch, reply.clockMs = plain, epoch, clockMs
return reply
