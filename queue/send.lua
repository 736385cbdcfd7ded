-- Appends envelopes to a queue.
-- KEYS: ready. ARGV: the wake-up channel, then the envelopes.
local length
for from = 2, #ARGV, 1000 do
  length = redis.call('RPUSH', KEYS[1], unpack(ARGV, from, math.min(from + 999, #ARGV)))
end
-- A consumer with room sleeps only after it has found the list empty.
if length == #ARGV - 1 then redis.call('PUBLISH', ARGV[1], '') end
return length
