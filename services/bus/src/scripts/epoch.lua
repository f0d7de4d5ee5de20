-- Returns a value that changes when the database is emptied. It always attempts a write, so a server
-- that is read-only or full fails the probe just as it would fail the calls.
redis.call('SET', KEYS[1], table.concat(redis.call('TIME'), '.'), 'NX')
return redis.call('GET', KEYS[1])
