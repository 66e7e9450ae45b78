-- The pool's record of which content each image has, and who holds it. An image's id is
-- "<key>:<architecture>". Nodes report all of it again after a loss of Redis.
local IMAGES_VERSION = 1
local limits = args.limits

local imageKey = {
  used = POOL .. ":images:used", -- zset: image id by when a node last asked for it
  -- hash: version; once made: contentId, stored, origin; while it is: maker (a token),
  -- makerUntilMs, spentMs
  image = named(":image:"),
  holders = named(":image:", ":copies"), -- zset: node id by when it last showed its copy
  failure = named(":image:", ":failure"), -- string, expiring: JSON of {token, upToMs, error}
  serving = named(":images:serving:"), -- zset for a node, expiring: a transfer's token by its lapse
  sick = named(":images:sick:"), -- string for a node, expiring: since when it cannot serve
  source = named(":images:source:"), -- string for a token, expiring: the node that serves it
}

local function imageIdOf(specKey) return specKey .. ":" .. args.architecture end

local function touch(id)
  redis.call("HSETNX", imageKey.image(id), "version", IMAGES_VERSION)
  redis.call("ZADD", imageKey.used, clockMs, id)
end

-- Drops the records that are idle, and the oldest that leave no room for `adding` more.
local function trim(adding)
  local idle = redis.call("ZCOUNT", imageKey.used, "-inf", clockMs - limits.memoryMs)
  local excess = redis.call("ZCARD", imageKey.used) + adding - limits.records
  local drops = math.max(math.min(idle, 32), excess)
  if drops < 1 then return end
  for _, id in ipairs(redis.call("ZRANGE", imageKey.used, 0, drops - 1)) do
    redis.call("DEL", imageKey.image(id), imageKey.holders(id))
    redis.call("ZREM", imageKey.used, id)
  end
end

local function addHolder(id, copy)
  if copy.stored then redis.call("HSET", imageKey.image(id), "stored", copy.stored) end
  redis.call("ZADD", imageKey.holders(id), clockMs, args.nodeId)
  redis.call("ZREMRANGEBYRANK", imageKey.holders(id), 0, -limits.holders - 1)
end

local function forgetContent(id)
  redis.call("HDEL", imageKey.image(id), "contentId", "stored")
  redis.call("DEL", imageKey.holders(id))
end

-- Makes the caller's copy the pool's.
local function setContent(id, copy)
  forgetContent(id)
  redis.call("HDEL", imageKey.image(id), "origin")
  if copy.origin then redis.call("HSET", imageKey.image(id), "origin", copy.origin) end
  redis.call("HSET", imageKey.image(id), "contentId", copy.contentId)
  redis.call("DEL", imageKey.failure(id))
  addHolder(id, copy)
end

local function hasMaker(image) return image.maker and tonumber(image.makerUntilMs) > clockMs end

local function setMaker(id, token, spentMs)
  redis.call("HSET", imageKey.image(id), "maker", token, "makerUntilMs", clockMs + limits.workMs,
    "spentMs", spentMs)
end

local function noteTransfer(token, nodeId)
  redis.call("ZADD", imageKey.serving(nodeId), clockMs + limits.workMs, token)
  redis.call("PEXPIRE", imageKey.serving(nodeId), 2 * limits.workMs)
  redis.call("SET", imageKey.source(token), nodeId, "PX", 2 * limits.workMs)
end

local function endWork(id, token)
  if redis.call("HGET", imageKey.image(id), "maker") == token then
    redis.call("HDEL", imageKey.image(id), "maker", "makerUntilMs", "spentMs")
  end
  local source = redis.call("GET", imageKey.source(token))
  if source then
    redis.call("ZREM", imageKey.serving(source), token)
    redis.call("DEL", imageKey.source(token))
  end
end

-- Nil for a node that the pool does not know.
local function silenceOf(nodeId)
  local seenAtMs = redis.call("HGET", key.node(nodeId), "seenAtMs")
  return seenAtMs and clockMs - seenAtMs or nil
end
