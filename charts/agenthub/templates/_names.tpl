{{/* Helpers take the root context, or a list that starts with it. */}}

{{/* Short enough for every suffix. */}}
{{- define "agenthub.fullname" -}}
{{- $name := ternary .Release.Name (printf "%s-agenthub" .Release.Name) (contains "agenthub" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "agenthub.name" -}}
{{ include "agenthub.fullname" (first .) }}-{{ last . }}
{{- end }}

{{- define "agenthub.selector" -}}
app.kubernetes.io/name: agenthub
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "agenthub.labels" -}}
{{- $ := first . -}}
{{ include "agenthub.selector" . }}
app.kubernetes.io/managed-by: {{ $.Release.Service }}
helm.sh/chart: {{ printf "%s-%s" $.Chart.Name $.Chart.Version | replace "+" "_" }}
{{- end }}

{{/* (root, component). It ends inside `labels`, so that more can follow. */}}
{{- define "agenthub.metadata" -}}
name: {{ include "agenthub.name" . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "agenthub.labels" . | nindent 2 }}
{{- end }}

{{- define "agenthub.isCluster" -}}
{{ if eq .Values.mode "cluster" }}true{{ end }}
{{- end }}

{{- define "agenthub.roles" -}}
{{ if include "agenthub.isCluster" . }}ingress gateway hub courier control{{ else }}server{{ end }}
{{- end }}

{{/* (root, role) */}}
{{- define "agenthub.settings" -}}
{{- $values := (first .).Values -}}
{{ mergeOverwrite (deepCopy $values.defaults) (deepCopy (get $values.roles (last .) | default dict)) | toYaml }}
{{- end }}

{{/* (root, role): what the role may have. Config, secrets and network policies all follow this one table. */}}
{{- define "agenthub.needs" -}}
{{- $needs := dict
  "ingress" "http outbound hubs redis"
  "gateway" "http outbound hubs redis"
  "hub" "database nats redis billing"
  "courier" "outbound hubs"
  "control" "http outbound hubs database provider console"
  "server" "http outbound database console" -}}
{{- range splitList " " (get $needs (last .)) }}
{{ . }}: true
{{- end }}
{{- end }}

{{- define "agenthub.image" -}}
{{- $image := .Values.image -}}
{{ $image.repository }}{{ if $image.digest }}@{{ $image.digest }}{{ else }}:{{ $image.tag | default .Chart.AppVersion }}{{ end }}
{{- end }}

{{- define "agenthub.serviceAccount" -}}
{{ .Values.serviceAccount.name | default (ternary (include "agenthub.fullname" .) "default" .Values.serviceAccount.create) }}
{{- end }}

{{- define "agenthub.publicUrl" -}}
{{ trimSuffix "/" .Values.publicUrl }}
{{- end }}

{{- define "agenthub.host" -}}
{{ regexReplaceAll ":[0-9]+$" (urlParse .Values.publicUrl).host "" | lower }}
{{- end }}

{{/* The component whose Service takes every path, if there is one. */}}
{{- define "agenthub.front" -}}
{{ if not (include "agenthub.isCluster" .) }}server{{ else if .Values.routing.router.enabled }}router{{ end }}
{{- end }}

{{/* Each is to match a whole path. The longest comes first, as controllers sort them. */}}
{{- define "agenthub.paths" -}}
- {role: ingress, path: "/(t/[^/]+/)?v1(/events|/hooks/.*|/run(/.*)?)?"}
- {role: gateway, path: "/(t/[^/]+/)?v1/daemon"}
- {role: control, path: "/.*"}
{{- end }}

{{- define "agenthub.claim" -}}
{{ .Values.persistence.existingClaim | default (include "agenthub.name" (list . "data")) }}
{{- end }}

{{/* (root, "masterKey" or "providerToken") */}}
{{- define "agenthub.secretName" -}}
{{- $secret := get (first .).Values (last .) -}}
{{ $secret.existingSecret | default (printf "%s-%s-%d" (include "agenthub.fullname" (first .)) (kebabcase (last .)) (int $secret.generation)) }}
{{- end }}

{{/* (root, role) */}}
{{- define "agenthub.tlsSecret" -}}
{{- $tls := (first .).Values.internalTls -}}
{{- if eq $tls.source "existing" -}}
{{ $tls.existingSecretPrefix }}-{{ last . }}
{{- else -}}
{{ include "agenthub.name" . }}-tls{{ if eq $tls.source "generated" }}-{{ int $tls.generation }}{{ end }}
{{- end }}
{{- end }}
