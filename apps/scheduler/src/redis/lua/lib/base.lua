-- What every script uses. One run of a script may serve several calls: see script.ts.

-- Advances only while a scheduler ticks, so that nothing ages during an outage.
local clockMs, tickedAtMs = unpack(redis.call("HMGET", key.pool, "clockMs", "tickedAtMs"))
clockMs = tonumber(clockMs or 0)

-- Of the call in hand. `realUs` is a string, since Lua prints only 14 digits of a number.
local args, realMs, realUs
local lastUs

-- The time is asked once. Each further call comes a microsecond later, which keeps them in order.
local function beginCall(json)
  args = cjson.decode(json)
  if lastUs then
    lastUs = lastUs + 1
  else
    local time = redis.call("TIME")
    lastUs = time[1] * 1000000 + time[2]
  end
  realMs, realUs = math.floor(lastUs / 1000), string.format("%d", lastUs)
end

local function readHash(name)
  local flat = redis.call("HGETALL", name)
  if #flat == 0 then return nil end
  local hash = {}
  for i = 1, #flat, 2 do hash[flat[i]] = flat[i + 1] end
  return hash
end

-- Quicker than `readHash`, for a record with long fields that are not wanted.
local function readFields(name, ...)
  local fields, values, hash = { ... }, redis.call("HMGET", name, ...), {}
  for i = 1, #fields do hash[fields[i]] = values[i] or nil end
  return hash
end

-- The usual steps, as text: Redis is slow to print a Lua number.
local TEXT = { [1] = "1", [-1] = "-1" }

-- Adds to a count in a hash, and drops the field at zero.
local function count(name, field, by)
  if by ~= 0 and redis.call("HINCRBY", name, field, TEXT[by] or by) == 0 then redis.call("HDEL", name, field) end
end

local function countOf(name, field) return tonumber(redis.call("HGET", name, field) or 0) end

-- Works each answer out once in a run of the script. Nobody may change an answer.
local function remembered(work)
  local answers = {}
  return function(question)
    if not answers[question] then answers[question] = work(question) end
    return answers[question]
  end
end

local decodeDemand = remembered(cjson.decode)

local events = {}
local function announce(event)
  if events[event] then return end
  events[event], events[#events + 1] = true, event
end

local function publishEvents()
  if #events > 0 then redis.call("PUBLISH", key.events, table.concat(events, "\n")) end
end
