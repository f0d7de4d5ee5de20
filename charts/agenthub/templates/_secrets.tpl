{{- define "agenthub.keep" -}}
helm.sh/resource-policy: keep
argocd.argoproj.io/sync-options: Prune=false,Delete=false
{{- end }}

{{/*
(root, name, values to use if the Secret does not exist yet).

It is immutable because `lookup` finds nothing under `helm template`: the API server then refuses the
new random values, which would otherwise replace the only copy of the master key.
*/}}
{{- define "agenthub.generatedSecret" }}
{{- $ := first . }}
{{- $name := index . 1 }}
{{- $found := (lookup "v1" "Secret" $.Release.Namespace $name).data }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ quote $.Release.Namespace }}
  labels:
    {{- include "agenthub.labels" (list $ "secret") | nindent 4 }}
  annotations:
    {{- include "agenthub.keep" $ | nindent 4 }}
immutable: true
data:
  {{- range $key, $fresh := last . }}
  {{- if and $found (not (hasKey $found $key)) }}{{ fail (printf "the Secret %s has no key %s" $name $key) }}{{ end }}
  {{ quote $key }}: {{ if $found }}{{ get $found $key }}{{ else }}{{ b64enc $fresh }}{{ end }}
  {{- end }}
{{- end }}
