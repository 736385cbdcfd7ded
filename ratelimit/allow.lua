-- Decides a batch of requests by a sliding window log.
--
-- KEYS: each request's log. ARGV: the limit; the period in ms; each request's cost.
-- Returns a number for each request: what remains if it is allowed, else minus the ms to wait.
--
-- A log is "<total> <time> <count> " for its newest entry, then "<time> <count> " for the others,
-- oldest first. Requests in the same 64th of a period share an entry, with the time of the last.
local limit, period = tonumber(ARGV[1]), tonumber(ARGV[2])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local nowText, ttl = string.format('%d', now), string.format('%d', period + 1)
local width = math.ceil(period / 64)
local bucketStart = now - now % width

local function decide(key, cost)
  local log = redis.call('GET', key) or ''
  local total, newestText, count, from = string.match(log, '^(%d+) (%d+) (%d+) ()')
  local newest = tonumber(newestText or 0)
  if newest + period < now then
    total, count, log, from = 0, 0, '', 1
  end
  total = total + cost

  -- Drop expired entries. While over the limit, go on to find the one whose expiry makes room.
  local wait = 0
  while from <= #log do
    local at, used, rest = string.match(log, '^(%d+) (%d+) ()', from)
    local left = at + period + 1 - now
    if left > 0 and total <= limit then break end
    total, from, wait = total - used, rest, left
  end
  if total > limit then return now - newest - period - 1 end
  if wait > 0 then return -wait end

  local older = string.sub(log, from)
  if newest < bucketStart and count ~= 0 then
    older, count = older .. newestText .. ' ' .. count .. ' ', 0
  end
  redis.call('SET', key, string.format('%d %s %d %s', total, newest > now and newestText or nowText, count + cost, older), 'PX', ttl)
  return limit - total
end

local replies = {}
for i = 3, #ARGV do replies[i - 2] = decide(KEYS[i - 2], tonumber(ARGV[i])) end
return replies
