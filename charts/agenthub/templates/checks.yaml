{{- /* What the schema cannot say, or not in plain words. */}}
{{- $v := .Values }}
{{- $cluster := eq $v.mode "cluster" }}
{{- $external := and $cluster (not $v.evaluation.enabled) }}
{{- $routed := or $v.routing.ingress.enabled $v.routing.httpRoute.enabled }}
{{- $faults := dict
  "set image.repository: no image is published, so build deploy/Dockerfile and push it" (not $v.image.repository)
  "set publicUrl, such as https://hub.example.com" (not $v.publicUrl)
  "a route needs a domain name in publicUrl" (and $routed (regexMatch "^([0-9.]+|\\[.*)$" (include "agenthub.host" .)))
  "set postgres.existingSecret, or use values-evaluation.yaml" (and $external (not $v.postgres.existingSecret))
  "set nats.urls" (and $external (not $v.nats.urls))
  "set redis.existingSecret" (and $external (not $v.redis.existingSecret))
  "evaluation.enabled brings its own servers, so unset postgres, nats and redis" (and $v.evaluation.enabled (or $v.postgres.existingSecret $v.nats.urls $v.redis.existingSecret))
  "a self-hosted hub has no evaluation servers and no router" (and (not $cluster) (or $v.evaluation.enabled $v.routing.router.enabled))
  "set internalTls.existingSecretPrefix" (and (eq $v.internalTls.source "existing") (not $v.internalTls.existingSecretPrefix))
  "set routing.httpRoute.parentRefs to your Gateway" (and $v.routing.httpRoute.enabled (not $v.routing.httpRoute.parentRefs))
  "config.server.instance_urls=subdomain needs routing.subdomains" (and $routed (eq (toString $v.config.server.instance_urls) "subdomain") (not $v.routing.subdomains))
  "config.provider.webhook_url and billingWebhookSecret.existingSecret go together" (ne (empty $v.config.provider.webhook_url) (empty $v.billingWebhookSecret.existingSecret))
  "masterKey.oldSecret is the current key too: raise masterKey.generation, or name the new one in masterKey.existingSecret" (and (eq $v.masterKey.oldSecret (include "agenthub.secretName" (list . "masterKey"))) (eq $v.masterKey.oldKey $v.masterKey.key))
  "monitoring.alerts needs monitoring.serviceMonitor, whose labels the rules use" (and $v.monitoring.alerts.enabled (not $v.monitoring.serviceMonitor.enabled))
}}
{{- $found := list }}
{{- range $message, $isFault := $faults }}
  {{- if $isFault }}{{ $found = append $found $message }}{{ end }}
{{- end }}
{{- if $found }}{{ fail (print "\n- " (join "\n- " $found)) }}{{ end }}
