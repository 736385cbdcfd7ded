-- Marks an id as replaced by a login, or reads that mark.
--
-- KEYS: the mark. ARGV: its TTL in ms, or 0 to only read.
-- Returns 1 if the id is marked, else 0.
if ARGV[1] ~= '0' then
  redis.call('HSET', KEYS[1], 'replaced', 1)
  redis.call('PEXPIRE', KEYS[1], ARGV[1])
end
return redis.call('HGET', KEYS[1], 'replaced') and 1 or 0
