-- wrk ... -- PROPOSALS ANSWERS BODY KEY VALUE
-- Posts the proposals, each inside the format BODY, over and over with new ids and payloads. Writes to ANSWERS the
-- status of each answer, and the text of its fields KEY and VALUE.

local proposals, sent = {}, 0
local answers, body, key, value

function init(args)
  for line in io.lines(args[1]) do
    proposals[#proposals + 1] = { line:match('^({"id":"[^"]*)(.-"bench_ref":"[^"]*)(.*)$') }
  end
  answers = assert(io.open(args[2], "w"))
  answers:setvbuf("line")
  body, key, value = args[3], '"' .. args[4] .. '":"([^"]*)"', '"' .. args[5] .. '":"([^"]*)"'
  wrk.headers["Content-Type"] = "application/json"
end

function request()
  local parts, lap = proposals[sent % #proposals + 1], "-" .. math.floor(sent / #proposals)
  sent = sent + 1
  return wrk.format("POST", nil, nil, body:format(parts[1] .. lap .. parts[2] .. lap .. parts[3]))
end

function response(status, _, text)
  answers:write(status, " ", text:match(key) or "?", " ", text:match(value) or "?", "\n")
end

function done(summary, latency)
  local errors = summary.errors
  local failed = errors.connect + errors.read + errors.write + errors.status + errors.timeout
  local line = '{"answered": %d, "failed": %d, "seconds": %f, "p99": %f}\n'
  io.write(line:format(summary.requests, failed, summary.duration / 1e6, latency:percentile(99) / 1e3))
end
