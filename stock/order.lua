-- Moves one order on, and returns its state afterwards ('' if there is none).
--
-- ARGV: channel, verb, id, then
--   release   nothing
--   confirm   the order as the caller read it, the queue's channel, the envelope
--   settle    quantity, buyer, and the verdict: 'final', 'refused' or 'soldout'
local verb, order = ARGV[2], read(ARGV[3])

if verb == 'settle' then
  -- A failover may have lost any part of this order's history. The database's word stands.
  if not order.state then
    order.quantity, order.buyer = tonumber(ARGV[4]), ARGV[5]
    redis.call('RPUSH', ids, order.id)
  end
  if order.state ~= 'final' then
    move(order, ARGV[6] == 'final' and 'final' or 'refused', ARGV[6] == 'soldout')
  end
  redis.call('PUBLISH', ARGV[1], order.id)
elseif order.state == 'reserved' then
  if (tonumber(redis.call('ZSCORE', holds, order.id)) or 0) <= now then
    move(order, 'expired')
  elseif verb == 'release' then
    move(order, 'released')
  elseif ARGV[4] == order.quantity .. ' ' .. order.buyer then
    if redis.call('RPUSH', ready, ARGV[6]) == 1 then redis.call('PUBLISH', ARGV[5], '') end
    move(order, 'confirmed')
    -- The queue tells of discarded orders only if the list exists, so it begins with a blank.
    if redis.call('LLEN', discarded) == 0 then redis.call('RPUSH', discarded, '') end
  else
    return ''
  end
end
return order.state or ''
