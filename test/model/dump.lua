-- Read the whole database, each key as a table of text. Changes nothing.
-- A hash is itself, a zset maps to scores, a set or a bitmap to "", and a list from its indexes.
-- A string is {value}. A lease that Redis will drop by itself has the field "expires".
-- ARGV: the pool's key, which reads as "pool" and is cut from the front of the others
local records = {}
for _, name in ipairs(redis.call("KEYS", "*")) do
  local kind, fields = redis.call("TYPE", name).ok, {}
  if kind == "hash" or kind == "zset" then
    local flat = kind == "hash" and redis.call("HGETALL", name) or redis.call("ZRANGE", name, 0, -1, "WITHSCORES")
    for i = 1, #flat, 2 do fields[flat[i]] = flat[i + 1] end
    if fields.state and redis.call("PTTL", name) > 0 then fields.expires = "" end
  elseif kind == "set" then
    for _, member in ipairs(redis.call("SMEMBERS", name)) do fields[member] = "" end
  elseif kind == "list" then
    for i, item in ipairs(redis.call("LRANGE", name, 0, -1)) do fields[tostring(i - 1)] = item end
  elseif string.find(name, ":recorded$") then
    for at = 0, redis.call("STRLEN", name) * 8 - 1 do
      if redis.call("GETBIT", name, at) == 1 then fields[tostring(at)] = "" end
    end
  else
    fields.value = redis.call("GET", name)
  end
  records[name == ARGV[1] and "pool" or string.sub(name, #ARGV[1] + 2)] = fields
end
return cjson.encode(records)
