-- Every operation on the invalidation log. All state is in one hash, so Redis loses all of it or none:
--
--   format, beats        the protocol's version and settings, and a count of renewals; every version keeps these two
--   epoch, began, why    the epoch's id and start time, and why the last recovery opened
--   primary              the replication id under which this log is valid
--   term, status         the term's id, and one of the statuses in wire.go
--   inherited, base      the head that the term began with, and the position after which it appends
--   head, published, confirmed, waiting
--                        waiting counts the members that have not acknowledged published
--   r<position>          the record that follows that position; oldest and bytes describe this tail
--   members, marks       lists of fixed-width ids; m<id> is what a member has acknowledged, h<id> its last beat
--   t<table>, s<table>:n a watermark table, and its segments
--   intents, i<id>       the open intents
--   link, vouched        with a hidden replication id: the head's link, and the last batch that a leaseholder acknowledged
--
-- The reply is {status, term, head, published, confirmed, confirmed's link, marks}, followed by the operation's results.
-- Times come from the callers' clocks, and only decide when space is freed.
local control = KEYS[1]
local operation, channel, primary = ARGV[1], ARGV[2], ARGV[3]
local known_term, cursor = ARGV[4], tonumber(ARGV[5]) -- the caller's term, and its last record in that term
local member, now = ARGV[6], tonumber(ARGV[7]) -- member is '' if the caller is not one
local chain = ARGV[8] -- with a hidden replication id: the cursor's link, an unused link, and '+' from a leaseholder
local is_hidden = chain ~= ''
local FIRST = 9 -- index of the operation's first argument

local MEMBER_SIZE, NODE_SIZE, MARK_SIZE, INTENT_SIZE, HEADER_SIZE, LINK_SIZE = 20, 12, 36, 24, 37, 24
local TAIL_BYTES, TAIL_MILLISECONDS, BATCH_BYTES = 8388608, 120000, 131072
local SEGMENT_BYTES, MAX_SEGMENTS, DEFAULT_RETENTION = 1024, 16384, 3600000

-- A write that can free memory comes first: after it, a full Redis runs the rest. A replica refuses it.
local probe = redis.pcall('HDEL', control, '')
if type(probe) == 'table' then
  if not string.find(probe.err, 'WRONGTYPE', 1, true) then return probe end
  redis.call('DEL', control)
end

local state = redis.call('HMGET', control, 'format', 'primary', 'term', 'status', 'head', 'published', 'confirmed', 'waiting', 'marks', 'm' .. member)
local term, status, marks = state[3], state[4], state[9] or ''
local head, published, confirmed = tonumber(state[5] or 0), tonumber(state[6] or 0), tonumber(state[7] or 0)
local waiting, acknowledged = tonumber(state[8] or 0), state[10] and tonumber(state[10])

local function text(number) return string.format('%d', number) end
local function padded(number) return string.format('%016d', number) end
local function get(field) return redis.call('HGET', control, field) end

local head_link, vouched, cursor_link, new_link, has_lease = '', math.huge, '', '', false
if is_hidden then
  head_link, vouched = get('link') or '', tonumber(get('vouched') or 0)
  cursor_link, new_link = string.sub(chain, 1, LINK_SIZE), string.sub(chain, LINK_SIZE + 1, 2 * LINK_SIZE)
  has_lease = #chain > 2 * LINK_SIZE
end

-- Returns the link of the record at a position, which the next record repeats; or '' if the tail lacks it.
local function get_link(position)
  if not is_hidden or position == head then return head_link end
  return string.sub(get('r' .. text(position)) or '', HEADER_SIZE + 2, HEADER_SIZE + 1 + LINK_SIZE)
end

local function reply(...) return {status, term, text(head), text(published), text(confirmed), get_link(confirmed), marks, ...} end

-- Returns the index of the item of a list that begins with prefix, or nil.
local function find_item(list, prefix, size)
  local index = string.find(list, prefix, 1, true)
  while index and (index - 1) % size ~= 0 do index = string.find(list, prefix, index + 1, true) end
  return index
end

local function remove_item(list, prefix, size)
  local index = find_item(list, prefix, size)
  if not index then return list end
  return string.sub(list, 1, index - 1) .. string.sub(list, index + size)
end

-- Returns a batch of the records after from, and the position of the last. Returns nil if from is not in the tail.
local function read_records(from)
  local records, bytes = {}, 0
  while from ~= head and bytes < BATCH_BYTES do
    local record = get('r' .. text(from))
    if not record then return nil end
    records[#records + 1], bytes, from = record, bytes + #record + 128, tonumber(string.sub(record, 1, 16))
  end
  return table.concat(records), from
end

-- Confirms the published batch if no member is left to acknowledge it, and publishes the next.
-- last is the member that was waited for longest.
local function advance(last)
  while waiting <= 0 and confirmed ~= head and vouched >= published do
    confirmed = published
    local records = ''
    if published ~= head then
      records, published = read_records(confirmed)
      waiting = #(get('members') or '') / MEMBER_SIZE
    end
    redis.call('PUBLISH', channel, 'r' .. term .. padded(confirmed) .. get_link(confirmed) .. string.sub(last .. '------------', 1, NODE_SIZE) .. records)
  end
  redis.call('HSET', control, 'published', text(published), 'confirmed', text(confirmed), 'waiting', text(waiting))
end

local function remove_member(id)
  local position = get('m' .. id)
  if not position then return end
  marks = remove_item(marks, id, MARK_SIZE)
  redis.call('HSET', control, 'members', remove_item(get('members'), id, MEMBER_SIZE), 'marks', marks)
  redis.call('HDEL', control, 'm' .. id, 'h' .. id)
  if id == member then acknowledged = nil end
  if tonumber(position) < published then
    waiting = waiting - 1
    advance(id)
  end
end

local function acknowledge()
  if cursor < published then return end
  local has_progress = false
  if has_lease and vouched < published then
    vouched, has_progress = published, true
    redis.call('HSET', control, 'vouched', text(vouched))
  end
  if acknowledged and acknowledged < published then
    acknowledged, waiting, has_progress = published, waiting - 1, true
    redis.call('HSET', control, 'm' .. member, text(published), 'waiting', text(waiting))
  end
  if has_progress and waiting <= 0 then advance(member) end
end

-- Replaces the hash. A version 1 node cannot parse this seq, so it gets no lease and its invalidations fail.
local function open_recovery(id, format, why)
  redis.call('UNLINK', control)
  term, status, marks, head, published, confirmed, waiting, acknowledged = id, 'recovering', '', 0, 0, 0, 0, nil
  redis.call('HSET', control, 'format', format, 'primary', primary, 'term', term, 'status', status, 'why', why,
    'epoch', id, 'seq', '0.5', 'primaries', '')
end

-- Returns why the log cannot be trusted, or nil.
local function find_fault()
  if not (state[1] and term and status) then return 'the log was missing' end
  if primary ~= state[2] and primary ~= 'never-rolls-back' then return 'the primary changed' end
  if not is_hidden and term == known_term and status ~= 'recovering' and head < cursor then return 'the log went back' end
end

local is_on_chain = get_link(cursor) == cursor_link

if operation == 'renew' then
  -- elapsed is the status and term on which the caller has completed a checked wait, and removals are such marks.
  -- listed and witness_base are what that wait read from the witness. With a recovery's id, the caller's log follows.
  local format, new_id, supersedes, elapsed, listed, witness_base, removals, joins, last_applied, last_confirmed, confirmed_link, known_epoch,
    recovery, installed_began, installed_base, installed_oldest, installed_records, installed_link = unpack(ARGV, FIRST)

  local function add_members(ids)
    local members = {get('members') or ''}
    for index = 1, #ids, MEMBER_SIZE do
      local id = string.sub(ids, index, index + MEMBER_SIZE - 1)
      if not get('m' .. id) then
        members[#members + 1] = id
        redis.call('HSET', control, 'm' .. id, text(published))
        if id == member then acknowledged = published end
      end
    end
    redis.call('HSET', control, 'members', table.concat(members))
  end

  local function start_term(new_status, epoch, began, base, oldest, records, link)
    local index = 1
    head = oldest
    while index <= #records do
      local size = HEADER_SIZE + tonumber(string.sub(records, index + 29, index + 36))
      redis.call('HSET', control, 'r' .. text(head), string.sub(records, index, index + size - 1))
      head, index = tonumber(string.sub(records, index, index + 15)), index + size
    end
    status, published, confirmed = new_status, head, head
    redis.call('HSET', control, 'status', status, 'epoch', epoch, 'began', began, 'base', base, 'inherited', text(head),
      'head', text(head), 'published', text(head), 'confirmed', text(head), 'oldest', text(oldest), 'bytes', #records)
    if is_hidden then -- a rollback can reopen a recovery, so its id does not identify the term
      term, head_link, vouched = new_id, link, head
      redis.call('HSET', control, 'term', term, 'link', link, 'vouched', text(head))
    end
  end

  local fault = find_fault()
  if state[1] ~= format and (state[1] or get('epoch')) then
    status, term = 'foreign', (state[1] or '1') .. ' ' .. (get('epoch') or '') .. ' ' .. (get('beats') or '')
    -- Members with a witness may be serving without Redis, so their silence proves nothing.
    if string.find(term, ',witness=', 1, true) and (get('members') or '') ~= '' then return reply('members') end
    if elapsed ~= status .. term then return reply() end
    open_recovery(new_id, format, 'the log had another format')
    elapsed = status .. term
  elseif fault == 'the primary changed' and supersedes ~= state[2] then
    status, term = 'mismatch', state[2] -- the caller's survey may be the outdated one
    return reply()
  elseif fault then
    open_recovery(new_id, format, fault)
    if elapsed == 'new server' then elapsed = status .. term end
  elseif status == 'starting' and elapsed == 'abandoned' .. term then
    open_recovery(new_id, format, 'the node that started the epoch did not settle it')
  elseif status == 'settled' and has_lease and not is_on_chain and
    (term == known_term or get('epoch') ~= known_epoch or tonumber(get('base')) < cursor) then
    open_recovery(new_id, format, 'the log went back')
  end
  local beats = redis.call('HINCRBY', control, 'beats', 1)

  if status == 'recovering' and recovery == term then
    start_term(is_hidden and 'installed' or 'settling', known_epoch, installed_began, installed_base, tonumber(installed_oldest), installed_records, installed_link)
  elseif status == 'recovering' and elapsed == status .. term then
    start_term(is_hidden and 'starting' or 'settled', is_hidden and new_id or term, text(now), '0', 0, '', new_link)
    add_members(is_hidden and member or listed)
  elseif status ~= 'settled' and elapsed == status .. term then
    status = 'settled'
    redis.call('HSET', control, 'status', status, 'base', text(math.max(tonumber(get('base')), tonumber(witness_base))))
    add_members(listed)
  end
  if status ~= 'settled' and status ~= 'settling' then return reply() end

  if term == known_term and is_on_chain then
    acknowledge()
    for index = 1, #removals, MARK_SIZE do
      local mark = string.sub(removals, index, index + MARK_SIZE - 1)
      if find_item(marks, mark, MARK_SIZE) then remove_member(string.sub(mark, 1, MEMBER_SIZE)) end
    end
  end

  local info = redis.call('HMGET', control, 'epoch', 'began', 'why', 'base', 'inherited', 'asked', 'members', 'intents')
  local from, records, last = tonumber(last_applied), nil, head
  if info[1] == known_epoch then
    if is_on_chain then records, last = read_records(from) end
    if not records and (term ~= known_term or is_hidden) and get_link(tonumber(last_confirmed)) == confirmed_link then
      from = tonumber(last_confirmed)
      records, last = read_records(from)
    end
  end

  local members = info[7] or ''
  if not acknowledged and member ~= '' and (joins == '1' or term ~= known_term) and (not records or last == head) then
    add_members(member)
    members = members .. member
  end
  local membership, successor, orphans = 'none', '', {}
  local is_coordinator = #members / MEMBER_SIZE == #marks / MARK_SIZE -- without an unmarked member, every node is
  if acknowledged and not find_item(marks, member, MARK_SIZE) then
    membership = 'member'
    redis.call('HSET', control, 'h' .. member, text(beats))
    local function next_unmarked(index)
      repeat
        index = (index + MEMBER_SIZE - 1) % #members + 1
      until not find_item(marks, string.sub(members, index, index + MEMBER_SIZE - 1), MARK_SIZE)
      return string.sub(members, index, index + MEMBER_SIZE - 1)
    end
    -- Each member watches the next one's beat, and the first is the coordinator.
    local id = next_unmarked(find_item(members, member, MEMBER_SIZE))
    successor = id .. (get('h' .. id) or '')
    is_coordinator = next_unmarked(#members - MEMBER_SIZE + 1) == member
  end
  local intents = is_coordinator and info[8] or ''
  for index = 1, #intents, INTENT_SIZE do
    local intent = string.sub(intents, index, index + INTENT_SIZE - 1)
    local owner = string.sub(intent, 1, NODE_SIZE)
    if #orphans < 2048 and (not find_item(members, owner, MEMBER_SIZE) or find_item(marks, owner, MARK_SIZE)) then
      orphans[#orphans + 1] = intent .. get('i' .. intent)
    end
  end
  return reply(info[1], info[2], info[3], info[4], info[5], info[6] or '', membership, successor, is_coordinator and 'coordinator' or '',
    records and text(from) or '', records or '', head_link, unpack(orphans))
end

if term ~= known_term or status ~= 'settled' and status ~= 'settling' or not is_on_chain or find_fault() then
  status, term = 'outdated', ''
  return reply()
end

local function load_table(id)
  local first, last, floor, version, retention = string.match(get('t' .. id) or '', '(%S+) (%S+) (%S+) (%S+) (%S+)')
  return {id = id, first = tonumber(first or 0), last = tonumber(last or -1), floor = tonumber(floor or get('inherited')),
    version = tonumber(version or 0), retention = tonumber(retention or 0)}
end

local function save_table(t)
  redis.call('HSET', control, 't' .. t.id, table.concat({text(t.first), text(t.last), text(t.floor), text(t.version), text(t.retention)}, ' '))
end

local function segment_field(t, index) return 's' .. t.id .. ':' .. text(index) end

-- Drops the oldest segments. A segment is its latest position, the time, and groups of a position and ids.
local function trim_table(t, limit)
  for _ = 1, math.min(limit, t.last - t.first + 1) do
    local segment = get(segment_field(t, t.first))
    local latest, age = tonumber(string.sub(segment, 1, 16)), now - tonumber(string.sub(segment, 17, 29))
    local retention = t.retention > 0 and t.retention or DEFAULT_RETENTION
    if latest > t.floor and age <= retention and t.last - t.first < MAX_SEGMENTS then return end
    redis.call('HDEL', control, segment_field(t, t.first))
    t.first, t.floor, t.version = t.first + 1, math.max(t.floor, latest), t.version + 1
  end
end

local function append_record(payload, finished)
  local tail = redis.call('HMGET', control, 'base', 'oldest', 'bytes')
  local position, oldest = math.max(head, tonumber(tail[1])) + 1, tonumber(tail[2])
  local header = string.format('%016d%013d', position, now)
  if is_hidden then
    payload, head_link = 'l' .. head_link .. new_link .. payload, new_link
    redis.call('HSET', control, 'link', head_link)
  end
  local record = header .. string.format('%08d', #payload) .. payload
  local bytes = tonumber(tail[3]) + #record
  for _ = 1, (bytes > TAIL_BYTES or position % 16 == 0) and 64 or 0 do
    local old = oldest < confirmed and get('r' .. text(oldest))
    if not old or bytes <= TAIL_BYTES and now - tonumber(string.sub(old, 17, 29)) < TAIL_MILLISECONDS then break end
    redis.call('HDEL', control, 'r' .. text(oldest))
    oldest, bytes = tonumber(string.sub(old, 1, 16)), bytes - #old
  end
  redis.call('HSET', control, 'r' .. text(head), record, 'head', text(position), 'oldest', text(oldest), 'bytes', text(bytes))
  head = position

  for index = FIRST + 2, #ARGV, 2 do -- a table, and its ids; '' stands for all
    local t, ids = load_table(ARGV[index]), ARGV[index + 1]
    local segment = t.last >= t.first and get(segment_field(t, t.last))
    if ids == '' then
      t.floor, t.version = position, t.version + 1
      trim_table(t, 256)
      save_table(t)
    elseif segment and #segment < SEGMENT_BYTES then
      redis.call('HSET', control, segment_field(t, t.last), header .. string.sub(segment, 30) .. padded(position) .. ids)
    else
      trim_table(t, 4)
      t.last = t.last + 1
      redis.call('HSET', control, segment_field(t, t.last), header .. padded(position) .. ids)
      save_table(t)
    end
  end

  if finished ~= '' then
    local intents, is_finished, kept = get('intents') or '', {}, {}
    for index = 1, #finished, INTENT_SIZE do
      local id = string.sub(finished, index, index + INTENT_SIZE - 1)
      is_finished[id] = redis.call('HDEL', control, 'i' .. id)
    end
    for index = 1, #intents, INTENT_SIZE do
      local id = string.sub(intents, index, index + INTENT_SIZE - 1)
      if not is_finished[id] then kept[#kept + 1] = id end
    end
    redis.call('HSET', control, 'intents', table.concat(kept))
  end
end

if operation == 'append' then -- returns the record's position, and whether the caller is a member
  if status ~= 'settled' then return reply('', '') end
  append_record(ARGV[FIRST], ARGV[FIRST + 1])
  local was_idle = waiting <= 0
  acknowledge()
  if was_idle then advance('') end
  return reply(text(head), acknowledged and not find_item(marks, member, MARK_SIZE) and 'member' or '')
end

acknowledge()

if operation == 'read' then
  local records = read_records(cursor)
  return reply(records and text(cursor) or '', records or '')
elseif operation == 'mark' and tonumber(ARGV[FIRST]) == published and confirmed < published then
  local new_id, members = ARGV[FIRST + 1], get('members')
  if waiting <= 0 then
    open_recovery(new_id, state[1], 'no node had a lease')
    return reply()
  end
  for index = 1, #members, MEMBER_SIZE do
    local id = string.sub(members, index, index + MEMBER_SIZE - 1)
    if tonumber(get('m' .. id)) < published and not find_item(marks, id, MARK_SIZE) then marks = marks .. id .. new_id end
  end
  redis.call('HSET', control, 'marks', marks)
elseif operation == 'leave' then
  remove_member(ARGV[FIRST])
elseif operation == 'intend' then
  local added = {get('intents') or ''}
  for index = FIRST, #ARGV do
    local id = string.sub(ARGV[index], 1, INTENT_SIZE)
    if redis.call('HSET', control, 'i' .. id, string.sub(ARGV[index], INTENT_SIZE + 1)) == 1 then
      added[#added + 1] = id
      redis.call('PUBLISH', channel, 'i' .. ARGV[index])
    end
  end
  redis.call('HSET', control, 'intents', table.concat(added))
elseif operation == 'table' then -- returns floor, version, the next segment's index ('' at the end), and groups
  local t, from = load_table(ARGV[FIRST]), ARGV[FIRST + 2]
  t.retention = math.max(t.retention, tonumber(ARGV[FIRST + 1]))
  if from == 'first' then trim_table(t, 256) end
  save_table(t)
  local index, groups, bytes = from == 'none' and t.last + 1 or math.max(tonumber(from) or t.first, t.first), {}, 0
  while index <= t.last and bytes < 4 * BATCH_BYTES do
    local segment = get(segment_field(t, index))
    groups[#groups + 1], bytes, index = string.sub(segment, 30), bytes + #segment, index + 1
  end
  return reply(text(t.floor), text(t.version), index <= t.last and text(index) or '', table.concat(groups))
elseif operation == 'restore' then -- prepends a segment and lowers the floor, if the version is as expected
  local t = load_table(ARGV[FIRST])
  if t.version ~= tonumber(ARGV[FIRST + 1]) then return reply('') end
  t.first = t.first - 1
  redis.call('HSET', control, segment_field(t, t.first), string.format('%016d%013d', t.floor, now) .. ARGV[FIRST + 3])
  t.floor, t.version = tonumber(ARGV[FIRST + 2]), t.version + 1
  save_table(t)
  return reply(text(t.version))
end
return reply()
