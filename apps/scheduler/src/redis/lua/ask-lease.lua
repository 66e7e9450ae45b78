-- Put a lease in the line if its id is new; renew it; say how it stands.
-- Args: leaseId, demand, label, ttlMs, maxLifeMs, waitTtlMs, maxWaiting, expects? (JSON), wants?,
--       skipsPlace? (nobody will read it, and it takes a look at every lane)
-- Returns: {state: "waiting", place, isNew} | {state: "granted", seats, terms}
--        | {state: "ended", error} | {state: "conflict"} | {state: "busy"}
local id = args.leaseId
local lease = readHash(key.lease(id))
local isNew = lease == nil

if isNew then
  local waiting = waitingCount()
  if waiting >= BOUNDS.waitingLeases and countOf(key.pool, "waitingLeases") >= BOUNDS.waitingLeases
    or waiting >= args.maxWaiting or not hasRoomForLanes({ args.demand }) then
    return { state = "busy" }
  end
  local hint = args.wants and { "wants", args.wants, "expects", args.expects } or {}
  redis.call("HSET", key.lease(id), "version", FORMAT_VERSION, "state", "waiting",
    "demand", args.demand, "label", args.label, "ttlMs", args.ttlMs, "maxLifeMs", args.maxLifeMs, unpack(hint))
  joinLane(args.demand, id, realUs)
  count(key.pool, "waitingLeases", 1)
  lease = { state = "waiting", demand = args.demand }
end

args.tenant = decodeDemand(args.demand).tenant
if isForeign(lease) then return { state = "conflict" } end
if lease.state == "ended" then return { state = "ended", error = endOf(lease) } end
if lease.adopted then
  -- Its request was lost, so this one is checked against what it holds.
  local had, asked, seats = decodeDemand(lease.demand), decodeDemand(args.demand), #cjson.decode(lease.seats)
  if had.tenant ~= asked.tenant or seats > asked.slots
    or table.concat({ costOf(had) }, " ") ~= table.concat({ costOf(asked) }, " ") then
    return { state = "conflict" }
  end
  if seats < asked.slots then
    if isForgotten(lease) then
      renew(id, lease)
      return { state = "waiting", place = 1, isNew = false }
    end
    endLease(id, "lease_ended", "Redis lost the lease, and only some of its slots were found again.")
    return { state = "ended", error = endOf(readHash(key.lease(id))) }
  end
elseif lease.demand ~= args.demand then
  return { state = "conflict" }
end
if lease.state == "granted" then
  renew(id, lease)
  return { state = "granted", seats = cjson.decode(lease.seats), terms = termsOf(lease) }
end

-- A long life of its own starts only once its holder has heard of the grant.
redis.call("ZADD", key.leaseDeadlines, scoreOf(clockMs + args.waitTtlMs), id)
if args.skipsPlace then return { state = "waiting", place = 1, isNew = isNew } end

local TICKETS_COUNTED = 100

local function waitingIn(demand, kind, before)
  if kind == "lease" then return redis.call("ZCOUNT", key.lane(demand), "-inf", before) end
  local rollouts = 0
  local tickets = redis.call("ZRANGEBYSCORE", key.lane(demand), "-inf", before, "LIMIT", 0, TICKETS_COUNTED)
  for _, ticketId in ipairs(tickets) do rollouts = rollouts + rolloutsOn(ticketId) end
  return rollouts
end

-- An estimate: at one priority it takes tenants to alternate, while the true order depends on
-- which slots are freed.
local mine = decodeDemand(lease.demand)
local earlier = "(" .. redis.call("ZSCORE", key.lane(lease.demand), id)
local place, earlierByTenant = 1, { [mine.tenant] = 0 }
for _, demand in ipairs(redis.call("SMEMBERS", key.lanes)) do
  local other = decodeDemand(demand)
  if other.priority > mine.priority then
    place = place + waitingIn(demand, other.kind, "+inf")
  elseif other.priority == mine.priority then
    earlierByTenant[other.tenant] = (earlierByTenant[other.tenant] or 0) + waitingIn(demand, other.kind, earlier)
  end
end
for _, waiting in pairs(earlierByTenant) do
  place = place + math.min(waiting, earlierByTenant[mine.tenant] + 1)
end
return { state = "waiting", place = place, isNew = isNew }
