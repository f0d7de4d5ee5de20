{{- $router := .Values.routing.router }}
{{- if $router.enabled }}
{{- $this := list . "router" }}
{{- $config := tpl (.Files.Get "files/haproxy.cfg") . | trim }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "agenthub.metadata" $this | nindent 2 }}
data:
  haproxy.cfg: |
    {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "agenthub.metadata" $this | nindent 2 }}
spec:
  replicas: {{ int $router.replicas }}
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "agenthub.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "agenthub.selector" $this | nindent 8 }}
      annotations:
        checksum/config: {{ sha256sum $config | quote }}
    spec:
      {{- include "agenthub.pod" (list . .Values.defaults) | nindent 6 }}
      {{- $delay := .Values.config.server.drain_delay_secs | default 5 | int }}
      terminationGracePeriodSeconds: {{ add 20 $delay }}
      topologySpreadConstraints: {{ include "agenthub.spread" $this | fromYamlArray | toJson }}
      containers:
        - name: haproxy
          image: {{ quote $router.image }}
          command: [haproxy, -W, -db, -f, /etc/router/haproxy.cfg]
          ports: [{name: http, containerPort: 7420}]
          readinessProbe:
            httpGet: {path: /router-is-up, port: http}
            periodSeconds: 3
          livenessProbe:
            tcpSocket: {port: http}
            failureThreshold: 6
          lifecycle:
            preStop:
              exec: {command: [sleep, {{ quote $delay }}]}
          resources: {{ toJson $router.resources }}
          {{- include "agenthub.restricted" . | nindent 10 }}
          volumeMounts: [{name: config, mountPath: /etc/router, readOnly: true}]
      volumes:
        - name: config
          configMap: {name: {{ include "agenthub.name" $this }}}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "agenthub.metadata" $this | nindent 2 }}
  {{- with $router.service.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  type: {{ $router.service.type }}
  selector:
    {{- include "agenthub.selector" $this | nindent 4 }}
  ports: [{name: http, port: 80, targetPort: http}]
{{- if gt (int $router.replicas) 1 }}
---
{{ include "agenthub.disruptionBudget" (append $this 1) }}
{{- end }}
{{- end }}
