{{- if .Values.serviceAccount.create }}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "agenthub.serviceAccount" . }}
  namespace: {{ quote .Release.Namespace }}
  labels:
    {{- include "agenthub.labels" (list . "service-account") | nindent 4 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
automountServiceAccountToken: false
{{- end }}
