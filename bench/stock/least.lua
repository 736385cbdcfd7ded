-- One reservation with only a limit for the buyer: no request id, and no hold.
if tonumber(redis.call('GET', KEYS[1])) < 1 then return 0 end
if redis.call('SADD', KEYS[2], ARGV[1]) == 0 then return -1 end
redis.call('DECR', KEYS[1])
return 1
