{{- if include "agenthub.isCluster" . }}
{{- $tls := .Values.internalTls }}
{{- $roles := splitList " " (include "agenthub.roles" .) }}

{{- if eq $tls.source "generated" }}
{{- /* The CA's key is stored nowhere, so the certificates are made all together or not at all. */}}
{{- $ca := genCAWithKey "AgentHub internal CA" 3650 (genPrivateKey "ecdsa") }}
{{- $missing := list }}
{{- range $role := $roles }}
  {{- $secret := include "agenthub.tlsSecret" (list $ $role) }}
  {{- if not (lookup "v1" "Secret" $.Release.Namespace $secret) }}{{ $missing = append $missing $secret }}{{ end }}
  {{- $cert := genSignedCertWithKey $role nil (list (print $role ".agenthub.internal")) 3650 $ca (genPrivateKey "ecdsa") }}
  {{- include "agenthub.generatedSecret" (list $ $secret (dict "ca.crt" $ca.Cert "tls.crt" $cert.Cert "tls.key" $cert.Key)) }}
{{- end }}
{{- if and $missing (ne (len $missing) (len $roles)) }}
  {{- fail (printf "cannot make %s without the other roles' certificates: raise internalTls.generation" (join ", " $missing)) }}
{{- end }}

{{- else if eq $tls.source "cert-manager" }}
{{- $ca := include "agenthub.name" (list . "ca") }}
{{- if not $tls.certManager.issuerRef }}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "agenthub.metadata" (list . "self-signed") | nindent 2 }}
spec:
  selfSigned: {}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "agenthub.metadata" (list . "ca") | nindent 2 }}
spec:
  isCA: true
  commonName: AgentHub internal CA
  secretName: {{ $ca }}
  duration: 87600h
  # With the same key, a renewed CA still verifies the certificates in use.
  privateKey: {algorithm: ECDSA, size: 256, rotationPolicy: Never}
  issuerRef: {kind: Issuer, name: {{ include "agenthub.name" (list . "self-signed") }}}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "agenthub.metadata" (list . "ca") | nindent 2 }}
spec:
  ca: {secretName: {{ $ca }}}
{{- end }}
{{- range $role := $roles }}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "agenthub.metadata" (list $ $role) | nindent 2 }}
spec:
  secretName: {{ include "agenthub.tlsSecret" (list $ $role) }}
  commonName: {{ $role }}.agenthub.internal
  dnsNames: [{{ $role }}.agenthub.internal]
  usages: [digital signature, {{ if eq $role "hub" }}server auth{{ else }}client auth{{ end }}]
  duration: {{ $tls.certManager.duration }}
  renewBefore: {{ $tls.certManager.renewBefore }}
  privateKey: {algorithm: ECDSA, size: 256, encoding: PKCS8, rotationPolicy: Always}
  issuerRef: {{ $tls.certManager.issuerRef | default (dict "kind" "Issuer" "name" $ca) | toJson }}
{{- end }}
{{- end }}
{{- end }}
