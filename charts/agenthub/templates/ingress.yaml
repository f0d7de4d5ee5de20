{{- $ingress := .Values.routing.ingress }}
{{- if $ingress.enabled }}
{{- $front := include "agenthub.front" . }}
{{- $hosts := list (include "agenthub.host" .) }}
{{- if and .Values.routing.subdomains (include "agenthub.isCluster" .) }}
  {{- $hosts = append $hosts (print "*." (first $hosts)) }}
{{- end }}
{{- /* No access log, since the path of a sign-in link or an invitation is its secret. */}}
{{- $nginx := dict
  "nginx.ingress.kubernetes.io/enable-access-log" "false"
  "nginx.ingress.kubernetes.io/use-regex" (not $front | toString)
  "nginx.ingress.kubernetes.io/proxy-body-size" "16m"
  "nginx.ingress.kubernetes.io/proxy-buffering" "off"
  "nginx.ingress.kubernetes.io/proxy-read-timeout" "3600"
  "nginx.ingress.kubernetes.io/proxy-send-timeout" "3600" }}
apiVersion: networking.k8s.io/v1
kind: Ingress
metadata:
  {{- include "agenthub.metadata" (list . "public") | nindent 2 }}
  annotations:
    {{- mergeOverwrite $nginx $ingress.annotations | toYaml | nindent 4 }}
spec:
  {{- with $ingress.className }}
  ingressClassName: {{ quote . }}
  {{- end }}
  {{- /* Without this section, the controller would serve tokens and the console over plain HTTP too. */}}
  {{- if or $ingress.tlsSecret (hasPrefix "https:" .Values.publicUrl) }}
  tls:
    - hosts: {{ toJson $hosts }}
      {{- with $ingress.tlsSecret }}
      secretName: {{ quote . }}
      {{- end }}
  {{- end }}
  rules:
    {{- range $hosts }}
    - host: {{ quote . }}
      http:
        paths:
          {{- if $front }}
          - path: /
            pathType: Prefix
            backend:
              service: {name: {{ include "agenthub.name" (list $ $front) }}, port: {name: http}}
          {{- else }}
          {{- range include "agenthub.paths" $ | fromYamlArray }}
          - path: {{ print .path "$" | quote }}
            pathType: ImplementationSpecific
            backend:
              service: {name: {{ include "agenthub.name" (list $ .role) }}, port: {name: http}}
          {{- end }}
          {{- end }}
    {{- end }}
{{- end }}
