-- Runs a batch of requests on the hash that holds every lock of a namespace.
-- Being one key, it is lost whole or not at all, and the loss shows.
--
-- KEYS: the hash.
-- ARGV: lease in ms; the highest token that the caller has seen; a primary to
--       record, or ''; the prefix of wake-up channels; then for each request
--       its verb, lock name, ticket, serial number and number of tokens.
-- Returns the recorded primary; 1 while it may grant nothing, else 0; then a
-- number for each request:
--   wait, try    above 0: granted, and the first token. Below 0: in line, and
--                the ms after which to ask again. 0: not in line (try only).
--   renew        1 if the ticket still holds the lock, else 0.
--   leave, pass  0. pass is leave by one that was granted the lock.
-- Whoever comes first is sent "<serial> <token> <name>". With a token above 0
-- it has been granted the lock; with 0 it should ask again.
local key, lease, adopt = KEYS[1], tonumber(ARGV[1]), ARGV[3]
local time = redis.call('TIME')
local micros = time[1] * 1000000 + time[2]
local now = math.floor(micros / 1000)

redis.call('HDEL', key, '') -- a full Redis lets a script that has written go on
local state = redis.call('HMGET', key, 'primary', 'quiet', 'token')
local primary, quiet = state[1] or '', tonumber(state[2]) or 0
local stored = tonumber(state[3]) or 0
local token = math.max(stored, tonumber(ARGV[2]))

-- This server may not know of every holder, so it grants nothing until the
-- lease of any such holder has run out.
if adopt ~= '' and adopt ~= primary then
  primary, quiet = adopt, now + lease
  redis.call('HSET', key, 'format', 1, 'primary', primary, 'quiet', quiet)
end

-- A line is a ring of places, each in a field of its own, so that a request costs the
-- same however many wait. The first holds the lock. Places are written at the end,
-- so nothing before that may fail: a place whose neighbour is missing stands in for it.
local places, changed = {}, {}

local function place(ticket)
  if places[ticket] == nil then
    local text = ticket ~= '' and redis.call('HGET', key, 'place:' .. ticket) or ''
    local deadline, serial, tokens, before, after = string.match(text, '^(%d+) (%d+) (%d+) (%w+) (%w+)$')
    places[ticket] = deadline ~= nil and
      {ticket = ticket, deadline = tonumber(deadline), serial = serial, tokens = tokens, before = before, after = after}
  end
  return places[ticket]
end

local function link(a, b)
  a.after, b.before, changed[a.ticket], changed[b.ticket] = b.ticket, a.ticket, true, true
end

-- keep, remove and trim take a line's first place, or false, and return the new one.
local function keep(first, ticket, serial, tokens)
  local p = place(ticket)
  if not p then
    p = {ticket = ticket}
    places[ticket] = p
    link(first and (place(first.before) or first) or p, p)
    link(p, first or p)
  end
  p.deadline, p.serial, p.tokens, changed[ticket] = now + lease, serial, tokens, true
  return first or p
end

local function remove(first, p)
  if not p then return first end
  local after = place(p.after) or p
  link(place(p.before) or p, after)
  places[p.ticket], changed[p.ticket] = false, true
  if p ~= first then return first end
  return after ~= p and after
end

local function trim(first)
  while first and first.deadline <= now do first = remove(first, first) end
  return first
end

-- prune drops the long dead from behind a live place: a lock may be held for months.
-- Those that have only just lapsed stay, for a pass to see.
local function prune(first, p)
  local after = place(p.after)
  while after and after ~= first and after.deadline + 10 * lease <= now do
    remove(first, after)
    after = place(p.after)
  end
end

-- moved records a line's first place, and reports whether there is a new one.
local function moved(field, was, first)
  if not first then
    if was ~= '' then redis.call('HDEL', key, field) end
  elseif first.ticket ~= was then
    redis.call('HSET', key, field, first.ticket)
    return true
  end
end

-- The clock keeps tokens rising when the counter is lost.
local function grant(tokens)
  local from = math.max(token + 1, micros)
  token = from + tokens - 1
  return from
end

local replies = {primary, now < quiet and 1 or 0}
for i = 5, #ARGV, 5 do
  local verb, field, ticket = ARGV[i], 'lock:' .. ARGV[i + 1], ARGV[i + 2]
  local was = redis.call('HGET', key, field) or ''
  local first = trim(place(was))
  local leads, reply, passed = first and first.ticket == ticket, 0, 0
  if verb == 'leave' or verb == 'pass' then
    local following = remove(first, place(ticket))
    first = trim(following)
    -- Nobody checks this server for a pass. So it grants only to the very next
    -- place: one that looks lapsed here may have been renewed on another.
    if leads and verb == 'pass' and first and first == following and now >= quiet then passed = grant(first.tokens) end
  elseif verb == 'renew' then
    if leads then first, reply = keep(first, ticket, ARGV[i + 3], ARGV[i + 4]), 1 end
  elseif leads or not first then
    first = keep(first, ticket, ARGV[i + 3], ARGV[i + 4])
    reply = now < quiet and now - quiet or grant(ARGV[i + 4])
  elseif verb == 'wait' then
    first, reply = keep(first, ticket, ARGV[i + 3], ARGV[i + 4]), now - first.deadline
  else
    remove(first, place(ticket))
  end
  if verb == 'renew' and leads or verb == 'wait' then prune(first, place(ticket)) end
  if moved(field, was, first) and first.ticket ~= ticket then
    redis.pcall('PUBLISH', ARGV[4] .. string.sub(first.ticket, 1, 16), string.format('%s %.0f ', first.serial, passed) .. ARGV[i + 1])
  end
  replies[#replies + 1] = reply
end
if token > stored then redis.call('HSET', key, 'token', token) end

-- A line whose processes have all died is never asked for again if its name was
-- used once. Now and then, look at a few.
if #ARGV == 4 or micros % 61 == 0 then
  local sample = redis.call('HRANDFIELD', key, 32, 'WITHVALUES')
  for i = 1, #sample, 2 do
    if string.sub(sample[i], 1, 5) == 'lock:' then moved(sample[i], sample[i + 1], trim(place(sample[i + 1]))) end
  end
end

for ticket in pairs(changed) do
  local p = places[ticket]
  if p then
    redis.call('HSET', key, 'place:' .. ticket, string.format('%.0f %s %s %s %s', p.deadline, p.serial, p.tokens, p.before, p.after))
  else
    redis.call('HDEL', key, 'place:' .. ticket)
  end
end
return replies
