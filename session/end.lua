-- Makes sure that an id opens nothing. It can be repeated.
--
-- KEYS: the session's hash.
-- ARGV: the digest of the id's secret, or '' for whichever the session has.
local key = KEYS[1]

-- WAIT covers only what came before its connection's last write, and the session
-- may have been ended on another. So always write.
redis.call('HDEL', key, '') -- a full Redis lets a script that has written go on
redis.call('HSET', key, '', '')
redis.call('HDEL', key, '')

-- Last: in a slot that is migrating, a script may not touch a key that is gone.
if ARGV[1] == '' or ARGV[1] == redis.call('HGET', key, 'secret') then redis.call('DEL', key) end
return 1
