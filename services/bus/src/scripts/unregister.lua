-- Deletes KEYS[i] if it still holds the route ARGV[i].
for i, key in ipairs(KEYS) do
  if redis.call('GET', key) == ARGV[i] then
    redis.call('DEL', key)
  end
end
