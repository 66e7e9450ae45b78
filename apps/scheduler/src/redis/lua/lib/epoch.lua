-- An epoch is a stretch of time in which Redis is known to have lost nothing. A wipe takes the
-- pool's record away; a restart or a promotion gives Redis a new replication id.
local replication = redis.call("INFO", "replication")
local replicationId = string.match(replication, "master_replid:(%x+)")

local function hasEpoch() return redis.call("HGET", key.pool, "replicationId") == replicationId end

local function isOpen() return hasEpoch() and redis.call("HEXISTS", key.pool, "isRebuilding") == 0 end

-- Why a script may not run. It needs the pool "open", or "begun" if it helps to rebuild it, or "any".
local function refusalOf(needs, storeId)
  if not string.find(replication, "role:master", 1, true) then return "READONLY It is a replica." end
  local version, poolStoreId, poolReplicationId, isRebuilding =
    unpack(redis.call("HMGET", key.pool, "version", "storeId", "replicationId", "isRebuilding"))
  if version and tonumber(version) ~= FORMAT_VERSION then return "FORMAT " .. version end
  if poolStoreId and storeId ~= "" and storeId ~= poolStoreId then return "STORE " .. poolStoreId end
  if needs ~= "any" and poolReplicationId ~= replicationId or needs == "open" and isRebuilding then
    return "EPOCH The pool is being rebuilt."
  end
end

-- Whether a lease that Redis does not know may still be one that it lost.
local function mayAdopt() return clockMs < countOf(key.pool, "adoptsUntilMs") end

-- Holds grants back, once in an epoch, so that every holder and node can first say what it holds.
local function noteLoss()
  redis.call("HSETNX", key.pool, "settlesAtMs", clockMs + BOUNDS.settleMs)
end

local function isSettling() return clockMs < countOf(key.pool, "settlesAtMs") end

-- Whether nodes that the pool had may yet report, so that nothing can be said never to fit.
local function awaitsNodes() return mayAdopt() and redis.call("HEXISTS", key.pool, "settlesAtMs") == 1 end
