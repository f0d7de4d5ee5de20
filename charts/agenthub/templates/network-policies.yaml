{{- if .Values.networkPolicy.enabled }}
{{- $v := .Values }}
{{- range $role := splitList " " (include "agenthub.roles" .) }}
{{- $this := list $ $role }}
{{- $needs := include "agenthub.needs" $this | fromYaml }}
---
{{ include "agenthub.policy" $this }}
  ingress:
    - ports: [{port: 9464}]
      {{- with $v.networkPolicy.metricsFrom }}
      from: {{ toJson . }}
      {{- end }}
    {{- if and $needs.http $v.routing.router.enabled }}
    - ports: [{port: 7420}]
      from: {{ include "agenthub.peers" (list $ "router" "test") }}
    {{- else if $needs.http }}
    {{- include "agenthub.fromOutside" $ | nindent 4 }}
    {{- else if eq $role "hub" }}
    - ports: [{port: 7421}]
      from: {{ include "agenthub.peers" (list $ "ingress" "gateway" "courier" "control") }}
    {{- end }}
  egress:
    {{- range $server, $isUsed := dict "dns" true "nats" $needs.nats "redis" $needs.redis
      "postgres" (and $needs.database (or $v.evaluation.enabled $v.postgres.existingSecret))
      "collector" $v.config.telemetry.otlp_endpoint }}
    {{- if $isUsed }}
    {{- include "agenthub.egressTo" (list $ $server) | nindent 4 }}
    {{- end }}
    {{- end }}
    {{- if $needs.hubs }}
    - ports: [{port: 7421}]
      to: {{ include "agenthub.peers" (list $ "hub") }}
    {{- end }}
    {{- if $needs.outbound }}
    # Platforms, other hubs and the identity provider.
    - to:
        - ipBlock:
            cidr: 0.0.0.0/0
            except: [10.0.0.0/8, 100.64.0.0/10, 169.254.0.0/16, 172.16.0.0/12, 192.168.0.0/16]
        - ipBlock: {cidr: "2000::/3"}
        {{- range $v.config.courier.allow }}
        - ipBlock: {cidr: {{ quote . }}}
        {{- end }}
    {{- end }}
    {{- range (include "agenthub.settings" $this | fromYaml).extraEgress }}
    - {{ toJson . }}
    {{- end }}
{{- end }}

{{- if $v.routing.router.enabled }}
---
{{ include "agenthub.policy" (list . "router") }}
  ingress:
    {{- include "agenthub.fromOutside" . | nindent 4 }}
  egress:
    {{- include "agenthub.egressTo" (list . "dns") | nindent 4 }}
    - ports: [{port: 7420}]
      to: {{ include "agenthub.peers" (list . "ingress" "gateway" "control") }}
{{- end }}

{{- if $v.evaluation.enabled }}
{{- range $server, $clients := dict "postgres" (list . "hub" "control") "nats" (list . "hub") "redis" (list . "hub" "ingress" "gateway") }}
---
{{ include "agenthub.policy" (list $ $server) }}
  ingress:
    - from: {{ include "agenthub.peers" $clients }}
{{- end }}
{{- end }}
---
{{ include "agenthub.policy" (list . "test") }}
  # The public URL may lead anywhere, inside the cluster or out.
  egress: [{}]
{{- end }}
