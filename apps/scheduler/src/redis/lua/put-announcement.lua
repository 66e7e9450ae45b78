-- Keep an announcement, in place of any of that name.
-- Args: name, tenant, body (JSON), ttlMs
-- Returns: whether there was room for it
local others, ofTenant = 0, 0
for _, name in ipairs(redis.call("ZRANGE", key.announcements, 0, -1)) do
  if name ~= args.name then
    others = others + 1
    if redis.call("HGET", key.announcement(name), "tenant") == args.tenant then ofTenant = ofTenant + 1 end
  end
end
if others >= BOUNDS.announcements or ofTenant >= BOUNDS.tenantAnnouncements then return false end
redis.call("HSET", key.announcement(args.name),
  "version", FORMAT_VERSION, "tenant", args.tenant, "putAtUs", realUs, "body", args.body)
redis.call("ZADD", key.announcements, clockMs + args.ttlMs, args.name)
return true
