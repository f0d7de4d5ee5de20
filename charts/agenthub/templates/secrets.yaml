{{- if not .Values.masterKey.existingSecret }}
{{- include "agenthub.generatedSecret" (list . (include "agenthub.secretName" (list . "masterKey")) (dict .Values.masterKey.key (randBytes 32))) }}
{{- end }}
{{- if and (include "agenthub.isCluster" .) (not .Values.providerToken.existingSecret) }}
{{- include "agenthub.generatedSecret" (list . (include "agenthub.secretName" (list . "providerToken")) (dict .Values.providerToken.key (print "ahp_" (randAlphaNum 48)))) }}
{{- end }}
