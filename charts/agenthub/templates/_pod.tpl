{{/* (root, role's settings): what every pod has. */}}
{{- define "agenthub.pod" -}}
{{- $ := first . -}}
serviceAccountName: {{ include "agenthub.serviceAccount" $ }}
automountServiceAccountToken: false
enableServiceLinks: false
securityContext: {{ toJson (last .).podSecurityContext }}
{{- with $.Values.imagePullSecrets }}
imagePullSecrets: {{ toJson . }}
{{- end }}
{{- range $key, $value := pick (last .) "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- if $value }}
{{ $key }}: {{ toJson $value }}
{{- end }}
{{- end }}
{{- end }}

{{- define "agenthub.restricted" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* (root, component) */}}
{{- define "agenthub.spread" -}}
{{- range $key := list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
- topologyKey: {{ $key }}
  maxSkew: 1
  whenUnsatisfiable: ScheduleAnyway
  matchLabelKeys: [pod-template-hash]
  labelSelector:
    matchLabels: {{ include "agenthub.selector" $ | fromYaml | toJson }}
{{- end }}
{{- end }}

{{/* (variable, Secret, key) */}}
{{- define "agenthub.fromSecret" }}
- name: {{ index . 0 }}
  valueFrom:
    secretKeyRef: {name: {{ index . 1 | quote }}, key: {{ index . 2 | quote }}}
{{- end }}

{{/* (root, role): its secrets. */}}
{{- define "agenthub.env" -}}
{{- $ := first . -}}
{{- $v := $.Values -}}
{{- $needs := include "agenthub.needs" . | fromYaml -}}
{{- $own := include "agenthub.name" (list $ "evaluation") -}}
{{- if $needs.database }}
  {{- if $v.evaluation.enabled }}
    {{- include "agenthub.fromSecret" (list "AGENTHUB__DATABASE__URL" $own "postgres-url") }}
  {{- else if $v.postgres.existingSecret }}
    {{- include "agenthub.fromSecret" (list "AGENTHUB__DATABASE__URL" $v.postgres.existingSecret $v.postgres.key) }}
  {{- end }}
  {{- include "agenthub.fromSecret" (list "AGENTHUB__DATABASE__MASTER_KEY" (include "agenthub.secretName" (list $ "masterKey")) $v.masterKey.key) }}
  {{- with $v.masterKey.oldSecret }}
    {{- include "agenthub.fromSecret" (list "AGENTHUB__DATABASE__OLD_MASTER_KEY" . $v.masterKey.oldKey) }}
  {{- end }}
{{- end }}
{{- if $needs.redis }}
  {{- if $v.evaluation.enabled }}
    {{- include "agenthub.fromSecret" (list "AGENTHUB__REDIS__URL" $own "redis-url") }}
  {{- else }}
    {{- include "agenthub.fromSecret" (list "AGENTHUB__REDIS__URL" $v.redis.existingSecret $v.redis.key) }}
  {{- end }}
{{- end }}
{{- if $needs.nats }}
  {{- if $v.evaluation.enabled }}
    {{- include "agenthub.fromSecret" (list "AGENTHUB__NATS__TOKEN" $own "nats-token") }}
  {{- else if $v.nats.existingSecret }}
    {{- range get (dict "password" (list "user" "password") "token" (list "token") "credentials" list) $v.nats.login }}
      {{- include "agenthub.fromSecret" (list (print "AGENTHUB__NATS__" (upper .)) $v.nats.existingSecret .) }}
    {{- end }}
  {{- end }}
{{- end }}
{{- if and $needs.billing $v.billingWebhookSecret.existingSecret }}
  {{- include "agenthub.fromSecret" (list "AGENTHUB__PROVIDER__WEBHOOK_SECRET" $v.billingWebhookSecret.existingSecret $v.billingWebhookSecret.key) }}
{{- end }}
{{- if and $needs.console $v.oidcClientSecret.existingSecret }}
  {{- include "agenthub.fromSecret" (list "AGENTHUB__CONSOLE__OIDC_CLIENT_SECRET" $v.oidcClientSecret.existingSecret $v.oidcClientSecret.key) }}
{{- end }}
{{- if $needs.provider }}
  {{- include "agenthub.fromSecret" (list "AGENTHUB__PROVIDER__TOKEN" (include "agenthub.secretName" (list $ "providerToken")) $v.providerToken.key) }}
{{- /* For `kubectl exec … agenthub provider`. */}}
- {name: AGENTHUB_PROVIDER_TOKEN, value: $(AGENTHUB__PROVIDER__TOKEN)}
- {name: AGENTHUB_URL, value: "http://127.0.0.1:7420"}
{{- end }}
{{- end }}

{{/* (root, role): for each folder under /etc/agenthub, a Secret and the only keys of it that appear there. */}}
{{- define "agenthub.secretFiles" -}}
{{- $ := first . -}}
{{- $v := $.Values -}}
{{- $needs := include "agenthub.needs" . | fromYaml -}}
{{- if include "agenthub.isCluster" $ }}
tls: [{{ include "agenthub.tlsSecret" . | quote }}, ca.crt, tls.crt, tls.key]
{{- end }}
{{- if and $needs.database $v.postgres.caSecret }}
postgres-ca: [{{ quote $v.postgres.caSecret }}, ca.crt]
{{- end }}
{{- if and $needs.redis $v.redis.caSecret }}
redis-ca: [{{ quote $v.redis.caSecret }}, ca.crt]
{{- end }}
{{- if and $needs.nats $v.nats.caSecret }}
nats-ca: [{{ quote $v.nats.caSecret }}, ca.crt]
{{- end }}
{{- if and $needs.nats $v.nats.clientCertificateSecret }}
nats-tls: [{{ quote $v.nats.clientCertificateSecret }}, tls.crt, tls.key]
{{- end }}
{{- if and $needs.nats $v.nats.existingSecret (eq $v.nats.login "credentials") }}
nats-login: [{{ quote $v.nats.existingSecret }}, nats.creds]
{{- end }}
{{- end }}

{{/* (root, component, maxUnavailable) */}}
{{- define "agenthub.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "agenthub.metadata" (initial .) | nindent 2 }}
spec:
  maxUnavailable: {{ last . }}
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "agenthub.selector" (initial .) | nindent 6 }}
{{- end }}
