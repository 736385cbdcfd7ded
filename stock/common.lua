-- Goes before each of the other scripts.
--
-- KEYS: the sale's level, orders, buyers, holds and ids; its queue's ready and
--       discarded lists.
-- ARGV[1]: the sale's channel.
-- An order is "<state> <quantity> <buyer>".
local level, orders, buyers, holds, ids, ready, discarded = unpack(KEYS)
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function read(id)
  local state, quantity, buyer = string.match(redis.call('HGET', orders, id) or '', '^(%l+) (%d+) (.*)$')
  return {id = id, state = state, quantity = tonumber(quantity), buyer = buyer}
end

-- The states in which an order has its units. The level counts each.
local holding = {reserved = true, confirmed = true, final = true}

-- Gives an order a new state, and keeps the counts in step. Units that it gives
-- up go back on sale. If the database had too few, only one is sure not to exist.
local function move(order, state, short)
  local quantity = order.quantity
  redis.call('ZREM', holds, order.id) -- first: a full Redis lets a script that has written go on
  redis.call('HSET', orders, order.id, state .. ' ' .. quantity .. ' ' .. order.buyer)
  if holding[order.state or ''] then redis.call('HINCRBY', level, order.state, 0 - quantity) end
  if holding[state] then redis.call('HINCRBY', level, state, quantity) end

  if holding[state] and not holding[order.state or ''] then -- the database knows better
    redis.call('HINCRBY', buyers, order.buyer, quantity)
    if redis.call('HINCRBY', level, 'left', 0 - quantity) < 0 then redis.call('HSET', level, 'left', 0) end
  elseif holding[order.state or ''] and not holding[state] then
    if redis.call('HINCRBY', buyers, order.buyer, 0 - quantity) <= 0 then redis.call('HDEL', buyers, order.buyer) end
    local back = short and quantity - 1 or quantity
    if back > 0 and redis.call('HINCRBY', level, 'left', back) == back then redis.call('PUBLISH', ARGV[1], '') end
  end
  order.state = state
end
