-- Enqueues a tick of a periodic job, unless another process has. The tick is recorded
-- in the same step, so a failover loses both or neither.
--
-- KEYS: ready, schedules.
-- ARGV: the wake-up channel; the job's name; the last tick that the caller knows of, or 0.
--       To enqueue, also: the tick; its envelope.
-- Returns the last tick and the time, in ms.
local ready, schedules, name = KEYS[1], KEYS[2], ARGV[2]
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local last = tonumber(redis.call('HGET', schedules, name))
if not last then -- a new job, or Redis has lost its data
  last = ARGV[3] ~= '0' and tonumber(ARGV[3]) or now
  redis.call('HSET', schedules, name, string.format('%.0f', last))
end
if ARGV[4] and last == tonumber(ARGV[3]) then
  last = tonumber(ARGV[4])
  if redis.call('RPUSH', ready, ARGV[5]) == 1 then redis.call('PUBLISH', ARGV[1], '') end
  redis.call('HSET', schedules, name, ARGV[4])
end
return {last, now}
