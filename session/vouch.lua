-- Records the history (see witness.go) in which the log of ended ids is known to be whole.
--
-- KEYS: the ledger's hash.
-- ARGV: the history; 1 if that is so only once all sessions have ended.
local ledger = KEYS[1]
redis.call('HDEL', ledger, '') -- a full Redis lets a script that has written go on
local era, history = unpack(redis.call('HMGET', ledger, 'era', 'history'))
if ARGV[2] == '1' and history ~= ARGV[1] then
  -- The clock keeps eras rising when Redis has lost the last one.
  redis.call('HSET', ledger, 'era', math.max((tonumber(era) or 0) + 1, tonumber(redis.call('TIME')[1])))
end
return redis.call('HSET', ledger, 'format', 1, 'history', ARGV[1])
