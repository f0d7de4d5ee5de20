{{- $route := .Values.routing.httpRoute }}
{{- if $route.enabled }}
{{- $front := include "agenthub.front" . }}
{{- $hosts := dict "root" (include "agenthub.host" .) }}
{{- if and .Values.routing.subdomains (include "agenthub.isCluster" .) }}
  {{- $_ := set $hosts "subdomains" (print "*." $hosts.root) }}
{{- end }}
{{- range $kind, $host := $hosts }}
{{- $rules := list }}
{{- if $front }}
  {{- $rules = list (list $front (list "PathPrefix" "/")) }}
{{- else if eq $kind "subdomains" }}
  {{- $rules = list
    (list "ingress" (list "Exact" "/v1") (list "Exact" "/v1/events") (list "PathPrefix" "/v1/run") (list "PathPrefix" "/v1/hooks"))
    (list "gateway" (list "Exact" "/v1/daemon"))
    (list "control" (list "PathPrefix" "/")) }}
{{- else }}
  {{- /* The last is an expression too: some gateways rank any prefix above every expression. */}}
  {{- range include "agenthub.paths" $ | fromYamlArray }}
    {{- $rules = append $rules (list .role (list "RegularExpression" (print "^" .path "$"))) }}
  {{- end }}
{{- end }}
---
apiVersion: gateway.networking.k8s.io/v1
kind: HTTPRoute
metadata:
  {{- include "agenthub.metadata" (list $ $kind) | nindent 2 }}
  {{- with $route.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  parentRefs: {{ toJson $route.parentRefs }}
  hostnames: [{{ quote $host }}]
  rules:
    {{- range $rules }}
    - matches:
        {{- range rest . }}
        - path: {type: {{ first . }}, value: {{ last . | quote }}}
        {{- end }}
      backendRefs: [{name: {{ include "agenthub.name" (list $ (first .)) }}, port: 80}]
      # No limit: each role has sockets, long polls or streams.
      timeouts: {request: 0s}
    {{- end }}
{{- end }}
{{- end }}
