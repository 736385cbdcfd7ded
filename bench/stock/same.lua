-- One reservation, with what stock.Reserve keeps: a request id, a limit for the buyer, and a hold.
if redis.call('HEXISTS', KEYS[2], ARGV[1]) == 1 then return 1 end
if tonumber(redis.call('GET', KEYS[1])) < 1 then return 0 end
if redis.call('HSETNX', KEYS[3], ARGV[2], '1') == 0 then return -1 end
redis.call('DECR', KEYS[1])
redis.call('HSET', KEYS[2], ARGV[1], ARGV[2])
redis.call('ZADD', KEYS[4], ARGV[3], ARGV[1])
return 1
