-- For wrk with one thread: sends one message under ever new ids, and counts the replies that are whole results.
-- Arguments: the message's file, the least size of a reply, the most replies to wait for, then paths to take in turn.

local before_id, after_id, least, most, paths
local id = 1000000000
good, bad, first_bad = 0, 0, ""

function init(args)
  before_id, after_id = io.open(args[1]):read("*a"):match("^(.-)" .. id .. "(.*)$")
  least, most, paths = tonumber(args[2]), tonumber(args[3]), { unpack(args, 4) }
  wrk.headers["Content-Length"] = #(before_id .. id .. after_id)
  for n, path in ipairs(paths) do
    local head = { "POST " .. path .. " HTTP/1.1" }
    for name, value in pairs(wrk.headers) do
      head[#head + 1] = name .. ": " .. value
    end
    paths[n] = table.concat(head, "\r\n") .. "\r\n\r\n" .. before_id
  end
end

function request()
  id = id + 1
  return paths[id % #paths + 1] .. id .. after_id
end

function response(status, _, body)
  -- No refusal is as long as 100 KB, and searching longer replies would slow the load.
  local is_result = #body > 100000 or body:find('"result"', 1, true) and not body:find('refusal"', 1, true)
  if status == 200 and #body >= least and is_result then
    good = good + 1
  else
    bad = bad + 1
    first_bad = bad == 1 and status .. " " .. body:sub(1, 600) or first_bad
  end
  if good >= most then
    wrk.thread:stop()
  end
end

local only_thread

function setup(thread)
  only_thread = thread
end

function done(summary, latency)
  local lost = summary.errors.connect + summary.errors.read + summary.errors.write
  print(("good=%d bad=%d median=%d p99=%d %s"):format(
    only_thread:get("good"), only_thread:get("bad") + lost, latency:percentile(50), latency:percentile(99),
    only_thread:get("first_bad")))
end
