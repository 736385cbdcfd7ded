-- Reads sessions, or writes one, and restarts their idle time.
--
-- KEYS: the sessions' hashes.
-- ARGV: idle time in ms; the era; for each key, the digest of the caller's secret
--       ('' for a new session). To write, also: the revision that the caller read;
--       the value; a new digest or ''; and with a new digest, the lifetime in ms.
-- Returns for each key an outcome, the revision and the value. The outcome is
-- 'ended'; 'read', which to a writer means that another wrote first; 'written';
-- or 'foreign', with the format in place of the value.
local idle, current = tonumber(ARGV[1]), tonumber(ARGV[2])
local expected, change, renewed, lifetime = unpack(ARGV, 3 + #KEYS)
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)

local function visit(key, offered)
  local format, secret, ends, revision, value, era =
    unpack(redis.call('HMGET', key, 'format', 'secret', 'ends', 'revision', 'value', 'era'))
  ends, revision = tonumber(ends), revision or '0'
  if format and format ~= '1' then return 'foreign', '', format end
  -- Nothing but a new session creates the key, so a request in flight cannot revive one.
  if (secret or '') ~= offered or secret and (ends <= now or tonumber(era) < current) then return 'ended', '', '' end

  local outcome = 'read'
  if expected == revision then
    outcome, revision, value = 'written', tostring(revision + 1), '' -- the writer has it
    if renewed ~= '' then secret, ends = renewed, now + lifetime end
    redis.call('HSET', key, 'format', '1', 'secret', secret, 'ends', ends, 'era', era or ARGV[2], 'revision', revision, 'value', change)
  end
  redis.call('PEXPIRE', key, ends - now < idle and ends - now or ARGV[1]) -- a number is slow to print
  return outcome, revision, value or ''
end

local reply = {}
for i, key in ipairs(KEYS) do
  reply[3 * i - 2], reply[3 * i - 1], reply[3 * i] = visit(key, ARGV[2 + i])
end
return reply
