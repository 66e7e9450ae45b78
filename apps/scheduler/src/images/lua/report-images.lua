-- Renew a node's work on images, end what it has given up, and note the copies that it offers.
-- Args: an ImageReport, limits
-- Returns: an ImageReportReply
local lostTokens, refusedKeys = {}, {}
trim(#args.offers + #args.working)

for _, copy in ipairs(args.offers) do
  local id = imageIdOf(copy.key)
  local contentId = redis.call("HGET", imageKey.image(id), "contentId")
  if not contentId then
    touch(id)
    setContent(id, copy)
  elseif contentId == copy.contentId then
    addHolder(id, copy)
  else
    refusedKeys[#refusedKeys + 1] = copy.key
  end
end

for _, effort in ipairs(args.working) do
  local id = imageIdOf(effort.key)
  if effort.work == "make" then
    local image = readHash(imageKey.image(id)) or {}
    -- With no maker, Redis has lost this one, or it was silent for a while.
    if not image.contentId and (image.maker == effort.token or not hasMaker(image)) then
      touch(id)
      setMaker(id, effort.token, effort.spentMs)
    end
  elseif effort.source then
    if (silenceOf(effort.source) or 0) > limits.absenceMs then
      lostTokens[#lostTokens + 1] = effort.token
    elseif redis.call("GET", imageKey.source(effort.token)) == effort.source then
      noteTransfer(effort.token, effort.source)
    end
  end
end

for _, effort in ipairs(args.ended) do
  local id = imageIdOf(effort.key)
  if effort.failure and redis.call("HGET", imageKey.image(id), "maker") == effort.token then
    effort.failure.token = effort.token
    redis.call("SET", imageKey.failure(id), cjson.encode(effort.failure), "PX", limits.failureMs)
  end
  endWork(id, effort.token)
end

local epoch = redis.call("HGET", key.pool, "epoch")
return { epoch = epoch, lostTokens = lostTokens, refusedKeys = refusedKeys }
