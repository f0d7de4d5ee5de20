# The dashboard, two panels a row. SCOPE becomes the labels of one release, and RANGE Grafana's rate interval.
- title: Processes up
  unit: short
  queries:
    "{{role}}": sum by (role) (up{SCOPE})
- title: Connected daemons
  unit: short
  queries:
    "{{pod}}": agenthub_daemon_sockets{SCOPE}
- title: Requests
  unit: reqps
  queries:
    "{{role}} {{status}}": sum by (role, status) (rate(agenthub_http_request_duration_seconds_count{SCOPE}[RANGE]))
- title: Time to accept an event
  unit: s
  queries:
    p50: histogram_quantile(0.5, sum by (le) (rate(agenthub_http_request_duration_seconds_bucket{SCOPE,route="/v1/events"}[RANGE])))
    p99: histogram_quantile(0.99, sum by (le) (rate(agenthub_http_request_duration_seconds_bucket{SCOPE,route="/v1/events"}[RANGE])))
- title: Commits
  unit: ops
  queries:
    "{{outcome}}": sum by (outcome) (rate(agenthub_commit_duration_seconds_count{SCOPE}[RANGE]))
- title: Commit time
  unit: s
  queries:
    p50: histogram_quantile(0.5, sum by (le) (rate(agenthub_commit_duration_seconds_bucket{SCOPE}[RANGE])))
    p99: histogram_quantile(0.99, sum by (le) (rate(agenthub_commit_duration_seconds_bucket{SCOPE}[RANGE])))
- title: Commands in a commit
  unit: short
  queries:
    "{{pod}}": rate(agenthub_commit_commands_sum{SCOPE}[RANGE]) / rate(agenthub_commit_commands_count{SCOPE}[RANGE])
- title: Decisions
  unit: ops
  queries:
    "{{kind}}": sum by (kind) (rate(agenthub_decisions_total{SCOPE}[RANGE]))
- title: Callbacks
  unit: ops
  queries:
    "{{outcome}}": sum by (outcome) (rate(agenthub_callback_duration_seconds_count{SCOPE}[RANGE]))
- title: Callback time
  unit: s
  queries:
    p50: histogram_quantile(0.5, sum by (le) (rate(agenthub_callback_duration_seconds_bucket{SCOPE}[RANGE])))
    p99: histogram_quantile(0.99, sum by (le) (rate(agenthub_callback_duration_seconds_bucket{SCOPE}[RANGE])))
- title: Runs offered
  unit: ops
  queries:
    "{{via}}": sum by (via) (rate(agenthub_offers_total{SCOPE}[RANGE]))
- title: Links, at the worst pod
  unit: short
  queries:
    "{{role}} to hubs": min by (role) (agenthub_hub_links{SCOPE})
    "{{backend}}": min by (backend) (agenthub_backend_up{SCOPE})
