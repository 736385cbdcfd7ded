-- Adds one envelope, with a delay or a deduplication key.
--
-- KEYS: as in exchange.lua.
-- ARGV: the wake-up channel; the envelope; the delay in ms; the earliest time of
--       delivery; the deduplication key or ''; how long to keep that, in ms.
-- Returns 1 if it was added, or 0 for a duplicate.
local ready, delayed, calls, keys = KEYS[1], KEYS[3], KEYS[7], KEYS[8]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local due, key = math.max(now + ARGV[3], tonumber(ARGV[4])), ARGV[5]

if key ~= '' then
  if (tonumber(redis.call('ZSCORE', keys, key)) or 0) > now then
    -- WAIT covers the original, which another connection sent, only after a write on this one.
    redis.call('HSET', calls, '', '')
    redis.call('HDEL', calls, '')
    return 0
  end
  redis.call('ZADD', keys, due + ARGV[6], key)
  local expired = redis.call('ZRANGEBYSCORE', keys, '-inf', now, 'LIMIT', 0, 16)
  if #expired > 0 then redis.call('ZREM', keys, unpack(expired)) end
end

local first
if due > now then
  redis.call('ZADD', delayed, due, ARGV[2])
  first = redis.call('ZRANGE', delayed, 0, 0)[1] == ARGV[2]
else
  first = redis.call('RPUSH', ready, ARGV[2]) == 1
end
if first then redis.call('PUBLISH', ARGV[1], '') end
return 1
