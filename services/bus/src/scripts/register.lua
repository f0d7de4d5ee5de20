-- Stores the route ARGV[i] under KEYS[i], unless a newer one is there. The last argument is the lifetime
-- in seconds.
local function age(route)
  local opened_at, socket = string.match(route or '', '^(%-?%d+) (%d+) ')
  return tonumber(opened_at), tonumber(socket)
end

for i, key in ipairs(KEYS) do
  local opened_at, socket = age(ARGV[i])
  local held_opened_at, held_socket = age(redis.call('GET', key))
  if not held_opened_at or opened_at > held_opened_at or (opened_at == held_opened_at and socket >= held_socket) then
    redis.call('SET', key, ARGV[i], 'EX', ARGV[#ARGV])
  end
end
