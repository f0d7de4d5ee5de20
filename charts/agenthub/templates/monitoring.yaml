{{- $monitoring := .Values.monitoring }}
{{- $job := include "agenthub.name" (list . "metrics") }}
{{- $scope := printf "namespace=%q,job=%q" .Release.Namespace $job }}
apiVersion: v1
kind: Service
metadata:
  {{- include "agenthub.metadata" (list . "metrics") | nindent 2 }}
spec:
  clusterIP: None
  # A pod that is not ready is the one whose metrics matter.
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: agenthub
    app.kubernetes.io/instance: {{ quote .Release.Name }}
    agenthub/process: "true"
  ports: [{name: metrics, port: 9464, targetPort: metrics}]

{{- if $monitoring.serviceMonitor.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "agenthub.metadata" (list . "metrics") | nindent 2 }}
    {{- with $monitoring.serviceMonitor.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels:
      {{- include "agenthub.selector" (list . "metrics") | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ $monitoring.serviceMonitor.interval }}
      relabelings:
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_label_app_kubernetes_io_component], targetLabel: role}
{{- end }}

{{- if $monitoring.alerts.enabled }}
{{- $rules := list }}
{{- range splitList " " (include "agenthub.roles" .) }}
  {{- $rules = append $rules (dict
    "alert" "AgentHubRoleDown"
    "expr" (printf "absent(up{%s,role=%q} == 1)" $scope .)
    "for" "2m"
    "labels" (dict "severity" "critical" "namespace" $.Release.Namespace "job" $job "role" .)
    "annotations" (dict "summary" (printf "No %s pod answers." .))) }}
{{- end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "agenthub.metadata" (list . "alerts") | nindent 2 }}
    {{- with $monitoring.alerts.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  groups:
    - name: agenthub
      rules:
        {{- range concat $rules (.Files.Get "files/alerts.yaml" | fromYamlArray) }}
        {{- if not (has .alert $monitoring.alerts.disabled) }}
        {{- set . "expr" (replace "SCOPE" $scope .expr) | list | toYaml | nindent 8 }}
        {{- end }}
        {{- end }}
{{- end }}

{{- if $monitoring.dashboard.enabled }}
{{- $source := dict "type" "prometheus" "uid" "${source}" }}
{{- $panels := list }}
{{- range $at, $panel := .Files.Get "files/panels.yaml" | fromYamlArray }}
  {{- $targets := list }}
  {{- range $legend, $query := $panel.queries }}
    {{- $expr := $query | replace "RANGE" "$__rate_interval" | replace "SCOPE" $scope }}
    {{- $targets = append $targets (dict "refId" (printf "%c" (add 65 (len $targets))) "legendFormat" $legend "expr" $expr) }}
  {{- end }}
  {{- $panels = append $panels (dict
    "id" (add1 $at) "type" "timeseries" "title" $panel.title "datasource" $source "targets" $targets
    "gridPos" (dict "x" (mul 12 (mod $at 2)) "y" (mul 8 (div $at 2)) "w" 12 "h" 8)
    "fieldConfig" (dict "defaults" (dict "unit" $panel.unit "min" 0) "overrides" list)) }}
{{- end }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "agenthub.metadata" (list . "dashboard") | nindent 2 }}
    {{- with $monitoring.dashboard.labels }}{{ toYaml . | nindent 4 }}{{ end }}
data:
  {{ .Release.Namespace }}-{{ include "agenthub.fullname" . }}.json: |
    {{- dict
      "uid" (print "agenthub-" (sha256sum $scope | trunc 16))
      "title" (printf "AgentHub (%s/%s)" .Release.Namespace .Release.Name)
      "schemaVersion" 39 "refresh" "1m" "time" (dict "from" "now-6h" "to" "now")
      "templating" (dict "list" (list (dict "name" "source" "label" "Data source" "type" "datasource" "query" "prometheus")))
      "panels" $panels | toPrettyJson | nindent 4 }}
{{- end }}
