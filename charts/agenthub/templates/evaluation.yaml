{{- if .Values.evaluation.enabled }}
{{- $secret := include "agenthub.name" (list . "evaluation") }}
{{- $postgres := randAlphaNum 32 }}
{{- $redis := randAlphaNum 32 }}
{{- /* NATS parses a variable as config, so the token must not look like a number. */}}
{{- include "agenthub.generatedSecret" (list . $secret (dict
  "postgres-password" $postgres
  "postgres-url" (printf "postgres://agenthub:%s@%s:5432/agenthub" $postgres (include "agenthub.name" (list . "postgres")))
  "redis-password" $redis
  "redis-url" (printf "redis://:%s@%s:6379" $redis (include "agenthub.name" (list . "redis")))
  "nats-token" (randAlpha 40))) }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "agenthub.metadata" (list . "nats") | nindent 2 }}
data:
  nats.conf: |
    listen: "{{ .Values.listenAddress }}:4222"
    authorization { token: $TOKEN }
    jetstream { store_dir: "/data", max_memory_store: 256MB }
{{- range $server, $port := dict "postgres" 5432 "nats" 4222 "redis" 6379 }}
{{- $this := list $ $server }}
{{- $settings := deepCopy $.Values.defaults }}
{{- if and (eq $server "postgres") $settings.podSecurityContext.runAsUser }}
  {{- /* initdb needs a user that the image knows by name. */}}
  {{- $_ := mergeOverwrite $settings.podSecurityContext (dict "runAsUser" 70 "runAsGroup" 70 "fsGroup" 70) }}
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "agenthub.metadata" $this | nindent 2 }}
spec:
  replicas: 1
  strategy: {type: Recreate}
  selector:
    matchLabels:
      {{- include "agenthub.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "agenthub.selector" $this | nindent 8 }}
    spec:
      {{- include "agenthub.pod" (list $ $settings) | nindent 6 }}
      containers:
        - name: {{ $server }}
          image: {{ get $.Values.evaluation (print $server "Image") | quote }}
          ports: [{name: {{ $server }}, containerPort: {{ $port }}}]
          readinessProbe:
            {{- if eq $server "postgres" }}
            exec: {command: [pg_isready, -h, 127.0.0.1, -U, agenthub]}
            timeoutSeconds: 3
            {{- else }}
            tcpSocket: {port: {{ $server }}}
            {{- end }}
            periodSeconds: 3
          resources: {{ toJson $.Values.evaluation.resources }}
          {{- include "agenthub.restricted" $ | nindent 10 }}
          {{- if eq $server "postgres" }}
          env:
            - {name: POSTGRES_USER, value: agenthub}
            - {name: POSTGRES_DB, value: agenthub}
            - {name: PGDATA, value: /var/lib/postgresql/data/agenthub}
            {{- include "agenthub.fromSecret" (list "POSTGRES_PASSWORD" $secret "postgres-password") | trim | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
            - {name: run, mountPath: /var/run/postgresql}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - name: data
          persistentVolumeClaim: {claimName: {{ include "agenthub.claim" $ | quote }}}
        - {name: run, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
          {{- else if eq $server "nats" }}
          command: [nats-server, --config, /etc/nats/nats.conf]
          env:
            {{- include "agenthub.fromSecret" (list "TOKEN" $secret "nats-token") | trim | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /etc/nats, readOnly: true}
            - {name: data, mountPath: /data}
      volumes:
        - name: config
          configMap: {name: {{ include "agenthub.name" $this }}}
        - {name: data, emptyDir: {}}
          {{- else }}
          command: [redis-server, --bind, {{ ternary "0.0.0.0" "::" (eq $.Values.listenAddress "0.0.0.0") | quote }}, --save, "", --requirepass, $(PASSWORD)]
          env:
            {{- include "agenthub.fromSecret" (list "PASSWORD" $secret "redis-password") | trim | nindent 12 }}
          {{- end }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "agenthub.metadata" $this | nindent 2 }}
spec:
  selector:
    {{- include "agenthub.selector" $this | nindent 4 }}
  ports: [{name: {{ $server }}, port: {{ $port }}, targetPort: {{ $server }}}]
{{- end }}
{{- end }}
