-- For each key that still holds what the caller saw, sets a new value. For each,
-- ARGV has the ID seen, the value ('' deletes) and its life in ms ('0' is for ever).
local found = redis.call('MGET', unpack(KEYS))
local drop = {}
for i = 1, #KEYS do
  local id, value, ttl = ARGV[3 * i - 2], ARGV[3 * i - 1], ARGV[3 * i]
  if found[i] and (found[i] == id or string.sub(found[i], 1, 9) == id) then
    local reply
    if value == id then -- a token, to be kept alive, unless this very call has filled it
      reply = redis.call('MGET', KEYS[i])[1] ~= id or redis.pcall('PEXPIRE', KEYS[i], ttl)
    elseif value ~= '' and ttl == '0' then
      reply = redis.pcall('SET', KEYS[i], value)
    elseif value ~= '' then
      reply = redis.pcall('SET', KEYS[i], value, 'PX', ttl)
    end
    if not reply or (type(reply) == 'table' and reply.err) then drop[#drop + 1] = KEYS[i] end
  end
end
-- Last, because after any write a full Redis would let the fills through.
if #drop > 0 then redis.call('DEL', unpack(drop)) end
return 0
