-- One commit: check every claim, then write. ARGV is read from left to right:
--   the number of claims, and for each its key, epoch, commit count and position;
--   then operations, each a name, a key, the number of its arguments, and those.
-- It returns the number of a claim that is no longer held, or the name of a damaged key; or, if it has written, a list:
-- the number of the last record of each APPEND.
-- Redis refuses a script for want of memory only at its first write, and only if that write needs memory. Here it
-- does, so a full Redis takes all of a commit or none of it.
local claims = tonumber(ARGV[1])
for at = 2, 4 * claims, 4 do
  local held = redis.call('HMGET', ARGV[at], 'epoch', 'commits')
  if held[1] ~= ARGV[at + 1] or held[2] ~= ARGV[at + 2] then return (at + 2) / 4 end
end

-- Redis does not undo a script that fails half way. So look first for all that could fail, and name the key at fault.
local checked = {}
local function is(kind, key)
  checked[key] = checked[key] or redis.call('TYPE', key).ok
  return checked[key] == kind or checked[key] == 'none'
end
local function counted(key, field)
  return string.match(redis.call('HGET', key, field) or '0', '^%d+$')
end
local at = 4 * claims + 2
while at <= #ARGV do
  local name, key = ARGV[at], ARGV[at + 1]
  if not is(name == 'APPEND' and 'stream' or 'hash', key) then return key end
  if name == 'HINCRBY' and not counted(key, ARGV[at + 3]) then return key end
  if name == 'APPEND' then
    local last = counted(ARGV[at + 3], ARGV[at + 4])
    if not last or #redis.call('XRANGE', key, '(' .. last .. '-0', '+', 'COUNT', 1) > 0 then return ARGV[at + 3] end
  end
  at = at + 3 + tonumber(ARGV[at + 2])
end

for at = 2, 4 * claims, 4 do
  redis.call('HSET', ARGV[at], 'commits', ARGV[at + 2] + 1, 'position', ARGV[at + 3])
end
local appended = {}
at = 4 * claims + 2
while at <= #ARGV do
  local name, key, count = ARGV[at], ARGV[at + 1], tonumber(ARGV[at + 2])
  if name == 'APPEND' then
    local ends, log, lines, block, keep = unpack(ARGV, at + 3, at + 2 + count)
    local last = redis.call('HINCRBY', ends, log, lines)
    local oldest = math.max(last - keep + 1, 0)
    redis.call('XADD', key, 'MINID', string.format('%d', oldest), string.format('%d-0', last), '', block)
    table.insert(appended, last)
  else
    redis.call(name, key, unpack(ARGV, at + 3, at + 2 + count))
  end
  at = at + 3 + count
end
return appended
