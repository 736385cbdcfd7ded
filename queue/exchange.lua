-- A consumer's one call: it reports results, renews its lease and takes messages.
--
-- KEYS: ready, active, delayed, dead, letters, workers, calls, keys.
-- ARGV: worker; the numbers of its previous call and of this one; how many to
--       take; lease in ms (0 to leave); wake-up channel; the number of receipts
--       that are done; those receipts; then for each other result its receipt,
--       verb ('retry', 'bury' or 'return'), argument and text.
-- Returns the ms until something falls due (-1: nothing), then the envelopes,
-- whose receipts are "<worker> <previous + 1>" and so on. Returns an empty list
-- if the worker's calls are not as Redis remembers them.
local ready, active, delayed, dead, letters, workers, calls, keys = unpack(KEYS)
local worker, previous, this = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local want, lease = tonumber(ARGV[4]), tonumber(ARGV[5])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

-- Either it was taken for dead, or a failover has lost some of its calls and
-- Redis holds messages for it that it will never report on.
local last = tonumber(redis.call('HGET', calls, worker)) or 0
if last ~= previous and last ~= this then return {} end

-- A full Redis lets a script that has written go on, so a queue can be drained.
redis.call('ZREM', workers, worker)
if lease > 0 then
  redis.call('ZADD', workers, now + lease, worker)
  redis.call('HSET', calls, worker, ARGV[3])
else
  redis.call('HDEL', calls, worker)
end

local function receipt(i) return worker .. ' ' .. (previous + i) end

if last == this then -- the reply was lost: give it again
  local reply = {0}
  for i = 1, want do
    local envelope = redis.call('HGET', active, receipt(i))
    if not envelope then break end
    reply[i + 1] = envelope
  end
  return reply
end

local added = false
local done = 7 + ARGV[7]
if done > 7 then redis.call('HDEL', active, unpack(ARGV, 8, done)) end
for i = #ARGV - 3, done + 1, -4 do -- backwards, so that returns keep their order
  local verb, argument, text = ARGV[i + 1], ARGV[i + 2], ARGV[i + 3]
  if redis.call('HDEL', active, ARGV[i]) == 1 then -- else it has gone to another
    if verb == 'retry' then
      redis.call('ZADD', delayed, now + argument, text)
    elseif verb == 'bury' then
      redis.call('ZADD', dead, now, argument)
      redis.call('HSET', letters, argument, text)
    else
      redis.call('LPUSH', ready, text)
      added = true
    end
  end
end

-- Returns up to limit members of a sorted set that are due, and notes the next.
local wait = -1
local function due(key, limit)
  local first = tonumber(redis.call('ZRANGE', key, 0, 0, 'WITHSCORES')[2])
  if not first then return {} end
  if wait < 0 or first - now < wait then wait = math.max(first - now, 0) end
  if first > now then return {} end
  return redis.call('ZRANGEBYSCORE', key, '-inf', now, 'LIMIT', 0, limit)
end

local retries = due(delayed, 256)
if #retries > 0 then
  redis.call('ZREM', delayed, unpack(retries))
  redis.call('RPUSH', ready, unpack(retries))
  added = true
end

-- What a dead worker held goes back to the front, in order. Any of them may
-- have killed it, so each gets a '!', up to two. Only one that was alone has failed.
local gone = due(workers, 1)[1]
if gone then
  local held = {}
  for _, field in ipairs(redis.call('HKEYS', active)) do
    local owner, number = string.match(field, '^(%S+) (%d+)$')
    if owner == gone then held[#held + 1] = tonumber(number) end
  end
  table.sort(held)
  for i = #held, 1, -1 do
    local field = gone .. ' ' .. held[i]
    local envelope = redis.call('HGET', active, field)
    local head, failures, crashes, rest = string.match(envelope, '^(1 %S+ )(%d+)(!?!?)() ')
    if head then
      if #held == 1 then failures = failures + 1 end
      envelope = head .. failures .. (crashes == '' and '!' or '!!') .. string.sub(envelope, rest)
    end
    redis.call('LPUSH', ready, envelope)
    redis.call('HDEL', active, field)
    added = true
  end
  redis.call('ZREM', workers, gone)
  redis.call('HDEL', calls, gone)
end
if added then redis.call('PUBLISH', ARGV[6], '') end

-- A message with two is handled alone, so none is taken after it.
local taken = want > 0 and redis.call('LPOP', ready, want) or {}
local fields = {}
for i, envelope in ipairs(taken) do
  fields[2 * i - 1], fields[2 * i] = receipt(i), envelope
  if string.find(envelope, '^1 %S+ %d+!! ') then
    while #taken > i do redis.call('LPUSH', ready, table.remove(taken)) end
    break
  end
end
if #taken > 0 then redis.call('HSET', active, unpack(fields)) end
if #taken == 0 then -- an idle consumer removes the deduplication keys that have expired
  local expired = due(keys, 256)
  if #expired > 0 then redis.call('ZREM', keys, unpack(expired)) end
end
table.insert(taken, 1, wait)
return taken
