-- Lists, resends or discards dead letters.
-- KEYS: as in exchange.lua, then discarded.
-- ARGV: 'list', first rank, last rank; returns id, time and letter of each. Or:
--       'resend' or 'discard', wake-up channel, ids; returns how many there were.
local ready, dead, letters, discarded = KEYS[1], KEYS[4], KEYS[5], KEYS[9]

if ARGV[1] == 'list' then
  local found, reply = redis.call('ZRANGE', dead, ARGV[2], ARGV[3], 'WITHSCORES'), {}
  for i = 1, #found, 2 do
    reply[#reply + 1] = found[i]
    reply[#reply + 1] = found[i + 1]
    reply[#reply + 1] = redis.call('HGET', letters, found[i]) or ''
  end
  return reply
end

local count = 0
for i = 3, #ARGV do
  local letter = redis.call('HGET', letters, ARGV[i])
  if letter then
    local envelope = string.sub(letter, string.find(letter, '\n', 1, true) + 1)
    if ARGV[1] == 'resend' then
      local head, rest = string.match(envelope, '^(1 %S+ )%d+!?!?() ')
      redis.call('RPUSH', ready, head and head .. '0' .. string.sub(envelope, rest) or envelope)
    end
    redis.call('ZREM', dead, ARGV[i])
    redis.call('HDEL', letters, ARGV[i])
    -- The list is there only if the queue's owner, a sale, has to know.
    if ARGV[1] == 'discard' then redis.call('RPUSHX', discarded, envelope) end
    count = count + 1
  end
end
if count > 0 and ARGV[1] == 'resend' then redis.call('PUBLISH', ARGV[2], '') end
return count
