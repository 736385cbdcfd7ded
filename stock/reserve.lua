-- Decides a batch of reservations, in order, with one command for each key.
--
-- ARGV: channel; hold in ms; limit per buyer (0: none); n; n ids; n buyers; n quantities.
-- Returns the units left, and a letter for each request:
--   k reserved (now or before)  s sold out  l over the limit
--   x the id is another order's  e released or expired  r refused by the database
local limit, n = tonumber(ARGV[3]), tonumber(ARGV[4])
local counts = redis.call('HMGET', level, 'left', 'reserved')
local before = tonumber(counts[1]) or 0
local left = before
local known = redis.call('HMGET', orders, unpack(ARGV, 5, 4 + n))
local bought = left > 0 and redis.call('HMGET', buyers, unpack(ARGV, 5 + n, 4 + 2 * n))
local deadline = string.format('%.0f', now + ARGV[2])
local repeated = {released = 'e', expired = 'e', refused = 'r'}

local answers, admitted, totals = {}, {}, {}
local newOrders, newBuyers, newHolds, newIDs, count = {}, {}, {}, {}, 0
for i = 1, n do
  local id, buyer, text = ARGV[4 + i], ARGV[4 + n + i], ARGV[4 + 2 * n + i]
  local order, quantity = known[i] or admitted[id], tonumber(text)
  if order then
    local state, rest = string.match(order, '^(%l+) (.*)$')
    answers[i] = rest ~= text .. ' ' .. buyer and 'x' or repeated[state] or 'k'
  elseif quantity > left then
    answers[i] = 's'
  else
    local had = totals[buyer] or bought[i]
    local total = had and had + quantity or quantity
    if limit > 0 and total > limit then
      answers[i] = 'l'
    else
      order = 'reserved ' .. text .. ' ' .. buyer
      answers[i], admitted[id], totals[buyer], left = 'k', order, total, left - quantity
      count = count + 1
      local a, b = 2 * count - 1, 2 * count
      newOrders[a], newOrders[b] = id, order
      newBuyers[a], newBuyers[b] = buyer, had and total or text -- a number is slow to print
      newHolds[a], newHolds[b] = deadline, id
      newIDs[count] = id
    end
  end
end

if count > 0 then
  redis.call('HSET', level, 'left', left, 'reserved', (tonumber(counts[2]) or 0) + before - left)
  redis.call('HSET', orders, unpack(newOrders))
  redis.call('HSET', buyers, unpack(newBuyers))
  redis.call('ZADD', holds, unpack(newHolds))
  redis.call('RPUSH', ids, unpack(newIDs))
end
return {left, table.concat(answers)}
