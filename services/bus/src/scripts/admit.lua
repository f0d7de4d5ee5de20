-- The bucket of rate.rs, on the server's clock, in microseconds. KEYS[1] holds the time at which it is
-- full again, and ARGV[1] is the rate a second. Returns 1 if it took a token.
local second = 1000000
local time = redis.call('TIME')
local now = time[1] * second + time[2]
local debt = math.max((tonumber(redis.call('GET', KEYS[1])) or now) - now, 0)
if debt > 2 * second then
  debt = 0 -- The clock was set back.
end
debt = debt + second / ARGV[1]
if debt > second then
  return 0
end
redis.call('SET', KEYS[1], string.format('%.2f', now + debt), 'PX', 1000)
return 1
