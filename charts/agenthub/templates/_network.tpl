{{/* (root, component…): those pods of this release, as peers. */}}
{{- define "agenthub.peers" -}}
{{- $peers := list -}}
{{- range $component := rest . -}}
{{- $peers = append $peers (dict "podSelector" (dict "matchLabels" (include "agenthub.selector" (list (first $) $component) | fromYaml))) -}}
{{- end -}}
{{ toJson $peers }}
{{- end }}

{{/* (root, a key of `networkPolicy`): one egress rule. */}}
{{- define "agenthub.egressTo" -}}
{{- $ := first . -}}
{{- $server := last . -}}
{{- $own := get (dict "postgres" 5432 "nats" 4222 "redis" 6379) $server -}}
{{- if and $own $.Values.evaluation.enabled -}}
- to: {{ include "agenthub.peers" . }}
  ports: [{port: {{ $own }}}]
{{- else -}}
{{- $rule := get $.Values.networkPolicy $server -}}
- ports:
    {{- range $rule.ports }}
    - {port: {{ int . }}}
    {{- if eq $server "dns" }}
    - {port: {{ int . }}, protocol: UDP}
    {{- end }}
    {{- end }}
  {{- with $rule.to }}
  to: {{ toJson . }}
  {{- end }}
{{- end }}
{{- end }}

{{/* (root, component). Whatever the rules after it do not allow is denied. */}}
{{- define "agenthub.policy" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "agenthub.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "agenthub.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
{{- end }}

{{/* One ingress rule, for the proxy in front and `helm test`. */}}
{{- define "agenthub.fromOutside" -}}
- ports: [{port: 7420}]
  {{- with .Values.networkPolicy.proxyFrom }}
  from: {{ concat . (include "agenthub.peers" (list $ "test") | fromJsonArray) | toJson }}
  {{- end }}
{{- end }}
