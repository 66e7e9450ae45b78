-- What every script uses. ARGV[1] is the script's arguments as JSON, and its reply is JSON too.
local args = cjson.decode(ARGV[1])

-- Advances only while a scheduler ticks, so that nothing ages during an outage.
local clockMs = tonumber(redis.call("HGET", key.pool, "clockMs") or 0)

local time = redis.call("TIME")
local realMs = time[1] * 1000 + math.floor(time[2] / 1000)
-- A string, since Lua prints only 14 digits of a number.
local realUs = string.format("%s%06d", time[1], time[2])

local function readHash(name)
  local flat = redis.call("HGETALL", name)
  if #flat == 0 then return nil end
  local hash = {}
  for i = 1, #flat, 2 do hash[flat[i]] = flat[i + 1] end
  return hash
end

-- Adds to a count in a hash, and drops the field at zero.
local function count(name, field, by)
  if by ~= 0 and redis.call("HINCRBY", name, field, by) == 0 then redis.call("HDEL", name, field) end
end

local function countOf(name, field) return tonumber(redis.call("HGET", name, field) or 0) end

local announced = {}
local function announce(event)
  if announced[event] then return end
  announced[event] = true
  redis.call("PUBLISH", key.events, event)
end
