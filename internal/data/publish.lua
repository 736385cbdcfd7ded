-- Publishes a message, unless the server is a replica. A replica accepts PUBLISH, but only its own
-- subscribers receive the message.
--
-- KEYS: a key that never exists. ARGV: the channel, the message.
-- Returns the number of subscribers on this server.
local reply = redis.pcall('HDEL', KEYS[1], '')
if type(reply) == 'table' and string.find(reply.err, 'READONLY', 1, true) then
  return redis.error_reply('READONLY The server is a replica, so the message was not published.')
end
return redis.call('PUBLISH', ARGV[1], ARGV[2])
