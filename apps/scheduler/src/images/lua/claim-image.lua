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

-- The best of a sample of the holders that have room, and whether any may yet serve.
local function choosePeer()
  local avoided = {}
  for _, nodeId in ipairs(args.avoid or {}) do avoided[nodeId] = true end
  -- Work ahead of need takes only an idle peer, which leaves room for real demand.
  local room = args.isAhead and 1 or limits.transfers
  local holders = redis.call("ZRANGE", imageKey.holders(id), 0, -1, "WITHSCORES")
  local total = #holders / 2
  local best, bestCost, sampled, isHeld = nil, math.huge, 0, false
  for i = 0, total - 1 do
    local at = 2 * ((args.seed + i) % total)
    local nodeId, shownAtMs = holders[at + 1], holders[at + 2]
    local silentMs = silenceOf(nodeId)
    if silentMs and silentMs <= BOUNDS.silentMs then
      isHeld, sampled = true, sampled + 1
      local load = loadOf(nodeId)
      local cost = load + (avoided[nodeId] and limits.transfers or 0)
      if load < room and cost < bestCost then best, bestCost = nodeId, cost end
      if bestCost == 0 or sampled == limits.sample then break end
    elseif (silentMs or clockMs - shownAtMs) <= limits.absenceMs then
      isHeld = true
    end
  end
  return best, isHeld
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
