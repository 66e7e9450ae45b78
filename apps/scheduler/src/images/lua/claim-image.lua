-- Tell a node its next step towards an image, and end the work that its token last had. At most
-- one node makes an image at a time, and the first content that the pool hears of stands for as
-- long as any node or registry can supply it, unless the operator replaces it.
-- Args: an ImageClaim, limits, seed (a random whole number)
-- Returns: an ImageAdvice
local id = imageIdOf(args.key)
trim(redis.call("EXISTS", imageKey.image(id)) == 1 and 0 or 1)
touch(id)
endWork(id, args.token)
local image = readHash(imageKey.image(id))

local function loadOf(nodeId)
  redis.call("ZREMRANGEBYSCORE", imageKey.serving(nodeId), "-inf", clockMs)
  return redis.call("ZCARD", imageKey.serving(nodeId))
end

local function sickMsOf(nodeId)
  redis.call("SET", imageKey.sick(nodeId), clockMs, "NX", "PX", 2 * limits.absenceMs)
  return clockMs - redis.call("GET", imageKey.sick(nodeId))
end

-- The best of a sample of the holders that have room, and whether any may yet serve. One that has
-- a problem, or has failed the caller, is asked only if no other is there, busy or not. A draining
-- or full node can still serve, so it takes both to count as absent, as with a lost engine.
local function choosePeer()
  local avoided = {}
  for _, nodeId in ipairs(args.avoid or {}) do avoided[nodeId] = true end
  -- Work ahead of need takes only an idle peer, which leaves room for real demand.
  local room = args.isAhead and 1 or limits.transfers
  local holders = redis.call("ZRANGE", imageKey.holders(id), 0, -1, "WITHSCORES")
  local total = #holders / 2
  local best, bestLoad, sound, doubtful, isHeld = nil, room, 0, nil, false
  for i = 0, total - 1 do
    local at = 2 * ((args.seed + i) % total)
    local nodeId, shownAtMs = holders[at + 1], holders[at + 2]
    local silentMs = silenceOf(nodeId)
    local hasProblem = redis.call("HEXISTS", key.node(nodeId), "problem") == 1
    if not silentMs or silentMs > BOUNDS.silentMs then
      isHeld = isHeld or (silentMs or clockMs - shownAtMs) <= limits.absenceMs
    elseif hasProblem and avoided[nodeId] then
      isHeld = sickMsOf(nodeId) <= limits.absenceMs or isHeld
    elseif hasProblem or avoided[nodeId] then
      isHeld = true
      if not doubtful and loadOf(nodeId) < room then doubtful = nodeId end
    else
      isHeld, sound = true, sound + 1
      local load = loadOf(nodeId)
      if load < bestLoad then best, bestLoad = nodeId, load end
      if bestLoad == 0 or sound == limits.sample then break end
    end
  end
  return best or (sound == 0 and doubtful), isHeld
end

local function begin(work, advice)
  return args.ready == work and advice() or { step = "queue", work = work }
end

local isReplaced = args.have[1] and args.replaces == image.contentId
if image.contentId and not isReplaced then
  for _, copy in ipairs(args.have) do
    if copy.contentId == image.contentId then
      addHolder(id, copy)
      return { step = "use", contentId = copy.contentId }
    end
  end
  redis.call("ZREM", imageKey.holders(id), args.nodeId, args.lacking or args.nodeId)
  local content = { contentId = image.contentId, stored = image.stored, origin = image.origin }
  if image.stored and not args.skipsRegistry then
    return begin("fetch", function() return { step = "fetch", content = content } end)
  end
  local peer, isHeld = choosePeer()
  if peer then
    return begin("fetch", function()
      noteTransfer(args.token, peer)
      local url = redis.call("HGET", key.node(peer), "url")
      return { step = "fetch", content = content, peer = { nodeId = peer, url = url } }
    end)
  end
  if isHeld then return { step = "wait" } end
end

if args.have[1] then
  -- After a loss of Redis, the copies that were in use come before one that may be stale.
  if not image.contentId and isSettling() then return { step = "wait" } end
  setContent(id, args.have[1])
  return { step = "use", contentId = args.have[1].contentId }
end

local failure = redis.call("GET", imageKey.failure(id))
if failure then
  failure = cjson.decode(failure)
  -- A time limit that ran out says nothing of a longer one.
  local wasAwaited = failure.token == args.awaited and failure.error.code ~= "stage_timeout"
  if wasAwaited or args.limitMs <= failure.upToMs then
    return { step = "fail", error = failure.error }
  end
end

if hasMaker(image) then
  return { step = "wait", maker = image.maker, spentMs = tonumber(image.spentMs) }
end
-- After a loss of Redis, makers and holders must first have their say.
if isSettling() then return { step = "wait" } end
return begin("make", function()
  forgetContent(id)
  setMaker(id, args.token, 0)
  return { step = "make", origin = image.origin }
end)
