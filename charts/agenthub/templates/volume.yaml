{{- if and (or .Values.evaluation.enabled (not (include "agenthub.isCluster" .))) (not .Values.persistence.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "agenthub.metadata" (list . "data") | nindent 2 }}
  annotations:
    {{- include "agenthub.keep" . | nindent 4 }}
spec:
  accessModes: [ReadWriteOnce]
  {{- with .Values.persistence.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ quote .Values.persistence.size }}}
{{- end }}
