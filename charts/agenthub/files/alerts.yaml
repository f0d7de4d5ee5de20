# SCOPE becomes the labels of one release. docs/kubernetes.md says what to do about each alert.
- alert: AgentHubProcessDown
  expr: up{SCOPE} == 0
  for: 10m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.pod }} does not answer."
- alert: AgentHubNoHubLink
  expr: agenthub_hub_links{SCOPE} == 0
  for: 2m
  labels: {severity: critical}
  annotations:
    summary: "{{ $labels.pod }} reaches no hub."
- alert: AgentHubCommitsFailing
  expr: sum by (namespace, job) (rate(agenthub_commit_duration_seconds_count{SCOPE,outcome="failed"}[2m])) > 0
  for: 3m
  labels: {severity: critical}
  annotations:
    summary: The database is failing commits.
- alert: AgentHubCommitsSlow
  expr: histogram_quantile(0.99, sum by (namespace, job, le) (rate(agenthub_commit_duration_seconds_bucket{SCOPE}[5m]))) > 0.5
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: "One commit in a hundred takes over {{ $value | humanizeDuration }}."
- alert: AgentHubRequestsFailing
  expr: >-
    sum by (namespace, job, role) (rate(agenthub_http_request_duration_seconds_count{SCOPE,status=~"5.."}[5m]))
    / sum by (namespace, job, role) (rate(agenthub_http_request_duration_seconds_count{SCOPE}[5m])) > 0.05
  for: 10m
  labels: {severity: critical}
  annotations:
    summary: "{{ $labels.role }} answers {{ $value | humanizePercentage }} of requests with a 5xx."
- alert: AgentHubEventsSlow
  expr: histogram_quantile(0.99, sum by (namespace, job, le) (rate(agenthub_http_request_duration_seconds_bucket{SCOPE,route="/v1/events"}[5m]))) > 1
  for: 15m
  labels: {severity: warning}
  annotations:
    summary: "One event in a hundred waits over {{ $value | humanizeDuration }} for its answer."
- alert: AgentHubBackendDown
  expr: min by (namespace, job, backend) (agenthub_backend_up{SCOPE}) == 0
  for: 5m
  labels: {severity: warning}
  annotations:
    summary: "{{ $labels.backend }} is unusable. Nothing is lost."
- alert: AgentHubCallbacksFailing
  expr: >-
    sum by (namespace, job) (rate(agenthub_callback_duration_seconds_count{SCOPE,outcome="failed"}[15m]))
    / sum by (namespace, job) (rate(agenthub_callback_duration_seconds_count{SCOPE}[15m])) > 0.5
  for: 30m
  labels: {severity: warning}
  annotations:
    summary: "{{ $value | humanizePercentage }} of attempts to call platforms fail."
