-- For each key, returns what it holds; or, if that is nothing, or has the ID that
-- the caller could not use, sets the token and returns 1; or 0, if Redis is full.
local token, ttl = ARGV[1], ARGV[2]
-- From ARGV[3] on, if at all: for each key, '=' and the unusable ID, or ''.
local found = redis.call('MGET', unpack(KEYS))
for i = 1, #KEYS do
  local value, unusable = found[i], ARGV[i + 2]
  if not value or (unusable and unusable == '=' .. string.sub(value, 1, 9)) then
    local reply = redis.pcall('SET', KEYS[i], token, 'PX', ttl)
    found[i] = (type(reply) == 'table' and reply.err) and 0 or 1
  end
end
return found
