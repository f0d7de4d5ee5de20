{{/* (root, role): its config file. */}}
{{- define "agenthub.config" -}}
{{- $ := first . -}}
{{- $role := last . -}}
{{- $v := $.Values -}}
{{- $given := deepCopy $v.config -}}
{{- $needs := include "agenthub.needs" . | fromYaml -}}
{{- $files := include "agenthub.secretFiles" . | fromYaml -}}
{{- $config := dict "telemetry" (set $given.telemetry "private_listen" (print $v.listenAddress ":9464")) -}}

{{- if $needs.http }}
  {{- $_ := set $config "server" (merge (dict "listen" (print $v.listenAddress ":7420") "public_url" $v.publicUrl) $given.server) }}
{{- end }}
{{- if $needs.outbound }}
  {{- $_ := set $config "courier" $given.courier }}
{{- else }}
  {{- $_ := set $config "courier" (omit $given.courier "allow") }}
{{- end }}
{{- if $needs.console }}
  {{- $_ := set $config "console" $given.console }}
{{- end }}
{{- if $needs.provider }}
  {{- $_ := set $config "provider" (omit $given.provider "webhook_url") }}
  {{- $_ := set $config.console "reserved_names" (append ($given.console.reserved_names | default list) $v.test.instance) }}
{{- else if $needs.billing }}
  {{- $_ := set $config "provider" (pick $given.provider "webhook_url") }}
{{- end }}

{{- if include "agenthub.isCluster" $ }}
  {{- $_ := set $config "internal" (dict "ca" "../tls/ca.crt" "cert" "../tls/tls.crt" "key" "../tls/tls.key") }}
  {{- if $needs.hubs }}
    {{- $_ := set $config.internal "hubs" (list (print (include "agenthub.name" (list $ "hub")) ":7421")) }}
  {{- else }}
    {{- $_ := set $config.internal "listen" (print $v.listenAddress ":7421") }}
  {{- end }}
{{- else }}
  {{- $_ := set $config "server" (set (omit $config.server "instance_urls" "drain_delay_secs") "data" "/var/lib/agenthub") }}
{{- end }}

{{- if $needs.nats }}
  {{- $own := list (printf "nats://%s:4222" (include "agenthub.name" (list $ "nats"))) }}
  {{- $nats := dict "urls" (ternary $own $v.nats.urls $v.evaluation.enabled) "replicas" $v.nats.replicas }}
  {{- if hasKey $files "nats-ca" }}{{ $_ := set $nats "ca" "../nats-ca/ca.crt" }}{{ end }}
  {{- if hasKey $files "nats-tls" }}{{ $_ := merge $nats (dict "cert" "../nats-tls/tls.crt" "key" "../nats-tls/tls.key") }}{{ end }}
  {{- if hasKey $files "nats-login" }}{{ $_ := set $nats "credentials_file" "../nats-login/nats.creds" }}{{ end }}
  {{- $_ := set $config "nats" $nats }}
{{- end }}
{{- if hasKey $files "redis-ca" }}
  {{- $_ := set $config "redis" (dict "ca" "../redis-ca/ca.crt") }}
{{- end }}

{{- /* toToml would write whole numbers as floats. These values are spelled the same in JSON. */}}
{{- range $section, $keys := $config }}
{{- if $keys }}
[{{ $section }}]
{{- range $key, $value := $keys }}
{{ $key }} = {{ toRawJson $value }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
