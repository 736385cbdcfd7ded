-- Adds to the log of ended ids, and reads on in it.
--
-- KEYS: the log; the ledger's hash.
-- ARGV: how long an entry is kept, in ms; the caller's era; the last entry that
--       it has read, and its time; how many to read; then the entries to add.
-- Returns the era; the history on record; the time before which entries are
-- dropped; 'lost' if the caller's last entry is not where it was, else 'whole';
-- then the entries that follow that one, each with its time.
local log, ledger = KEYS[1], KEYS[2]
local time = redis.call('TIME')
local now = time[1] * 1000000 + time[2]
local horizon = now - ARGV[1] * 1000

-- First: a full Redis lets a script that has written go on.
local pruned = redis.call('ZREMRANGEBYSCORE', log, '-inf', horizon)
if pruned > 0 then redis.call('HSET', ledger, 'horizon', horizon) end
local era, history, others = unpack(redis.call('HMGET', ledger, 'era', 'history', 'horizon'))
horizon = math.max(horizon, tonumber(others) or 0) -- what another process has dropped is not lost
if (tonumber(era) or 0) < tonumber(ARGV[2]) then
  era = ARGV[2]
  redis.call('HSET', ledger, 'era', era)
end
local reply = {era or '0', history or '', string.format('%.0f', horizon), 'whole'}

-- Redis loses only the end of its history, so one entry answers for all before it.
local at = tonumber(ARGV[4])
if at > horizon and tonumber(redis.call('ZSCORE', log, ARGV[3]) or 0) ~= at then
  reply[4] = 'lost'
  return reply
end

if #ARGV > 5 then
  local last = math.max(now, tonumber(redis.call('ZRANGE', log, -1, -1, 'WITHSCORES')[2] or 0))
  for i = 6, #ARGV do redis.call('ZADD', log, 'NX', last + i, ARGV[i]) end
end
for _, text in ipairs(redis.call('ZRANGEBYSCORE', log, '(' .. ARGV[4], '+inf', 'WITHSCORES', 'LIMIT', 0, ARGV[5])) do
  reply[#reply + 1] = text
end
return reply
