-- Works on the sale as a whole.
--
-- ARGV: channel, verb, then
--   add      id, quantity. Returns the quantity that the id stands for.
--   delete   nothing. Returns the confirmed units that stand in the way.
--   look     the first and last place of the ids to return if none is left.
--            Returns left, reserved, confirmed, final, when the sale began, the
--            ms until more falls due (-1: never), the number of ids, and those ids.
local verb = ARGV[2]

if verb == 'add' then
  if redis.call('HSETNX', level, 'add:' .. ARGV[3], ARGV[4]) == 1 then
    redis.call('HSETNX', level, 'format', 1)
    redis.call('HSETNX', level, 'began', now)
    redis.call('HINCRBY', level, 'left', ARGV[4])
    redis.call('PUBLISH', ARGV[1], '')
  end
  return tonumber(redis.call('HGET', level, 'add:' .. ARGV[3]))
end

-- An order whose dead letter was discarded will never be settled.
local backlog = redis.call('LLEN', discarded) - 1
for _ = 1, math.min(backlog, 256) do
  local readable, body = pcall(cjson.decode, string.match(redis.call('RPOP', discarded), '^1 %S+ %S+ (.*)$') or '')
  local order = readable and type(body) == 'table' and type(body.id) == 'string' and read(body.id)
  if order and order.state == 'confirmed' then
    move(order, 'released')
    redis.call('PUBLISH', ARGV[1], order.id)
  end
end

if verb == 'delete' then
  local confirmed = tonumber(redis.call('HGET', level, 'confirmed')) or 0
  if confirmed == 0 then redis.call('UNLINK', level, orders, buyers, holds, ids, discarded) end
  return confirmed
end

for _, id in ipairs(redis.call('ZRANGEBYSCORE', holds, '-inf', now, 'LIMIT', 0, 256)) do
  move(read(id), 'expired')
end
local reply = redis.call('HMGET', level, 'left', 'reserved', 'confirmed', 'final', 'began')
for i = 1, 5 do reply[i] = tonumber(reply[i]) or 0 end
local first = tonumber(redis.call('ZRANGE', holds, 0, 0, 'WITHSCORES')[2])
reply[6] = backlog > 256 and 0 or first and math.max(first - now, 0) or -1
reply[7] = redis.call('LLEN', ids)
reply[8] = reply[1] == 0 and redis.call('LRANGE', ids, ARGV[3], ARGV[4]) or {}
return reply
