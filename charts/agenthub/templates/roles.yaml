{{- $cluster := include "agenthub.isCluster" . }}
{{- range $role := splitList " " (include "agenthub.roles" .) }}
{{- $this := list $ $role }}
{{- $name := include "agenthub.name" $this }}
{{- $settings := include "agenthub.settings" $this | fromYaml }}
{{- $needs := include "agenthub.needs" $this | fromYaml }}
{{- $files := include "agenthub.secretFiles" $this | fromYaml }}
{{- $config := include "agenthub.config" $this | trim }}
{{- $scales := and $cluster $settings.autoscaling.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "agenthub.metadata" $this | nindent 2 }}
data:
  agenthub.toml: |
    {{- $config | nindent 4 }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "agenthub.metadata" $this | nindent 2 }}
  {{- with $settings.annotations }}
  annotations: {{ toJson . }}
  {{- end }}
spec:
  # Longer than a migration may take.
  progressDeadlineSeconds: 900
  {{- if $cluster }}
  {{- if not $scales }}
  replicas: {{ int $settings.replicas }}
  {{- end }}
  minReadySeconds: {{ int $settings.minReadySeconds }}
  # A version that cannot start takes no replica away.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  {{- else }}
  replicas: 1
  strategy: {type: Recreate}
  {{- end }}
  selector:
    matchLabels:
      {{- include "agenthub.selector" $this | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "agenthub.selector" $this | fromYaml) (dict "agenthub/process" "true") $settings.podLabels | toYaml | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/config" (sha256sum $config)) $settings.podAnnotations | toYaml | nindent 8 }}
    spec:
      {{- include "agenthub.pod" (list $ $settings) | nindent 6 }}
      # After the delay, a gateway takes up to 10 s to close its sockets, and a courier ends its callbacks.
      terminationGracePeriodSeconds: {{ add 30 (max ($.Values.config.server.drain_delay_secs | default 5) ($.Values.config.courier.timeout_secs | default 10)) }}
      {{- if $cluster }}
      topologySpreadConstraints: {{ $settings.topologySpreadConstraints | default (include "agenthub.spread" $this | fromYamlArray) | toJson }}
      {{- end }}
      {{- if and $needs.database $.Values.evaluation.enabled }}
      initContainers:
        - name: wait-for-postgres
          image: {{ quote $.Values.evaluation.postgresImage }}
          command: [sh, -c, 'until pg_isready -U agenthub -d postgres://{{ include "agenthub.name" (list $ "postgres") }}:5432; do sleep 1; done']
          resources: {{ toJson $settings.resources }}
          {{- include "agenthub.restricted" $ | nindent 10 }}
      {{- end }}
      containers:
        - name: agenthub
          image: {{ include "agenthub.image" $ | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args: [serve, --config, /etc/agenthub/config/agenthub.toml{{ if $cluster }}, --roles, {{ $role }}{{ end }}]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef: {fieldPath: metadata.name}
            {{- $env := concat (include "agenthub.env" $this | fromYamlArray) $settings.extraEnv }}
            {{- $names := list }}
            {{- range $env }}{{ $names = append $names .name }}{{ end }}
            {{- if not (has "OTEL_RESOURCE_ATTRIBUTES" $names) }}
            - {name: OTEL_RESOURCE_ATTRIBUTES, value: "k8s.namespace.name={{ $.Release.Namespace }},k8s.pod.name=$(POD_NAME)"}
            {{- end }}
            {{- with $env }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            {{- if $needs.http }}
            - {name: http, containerPort: 7420}
            {{- else if eq $role "hub" }}
            - {name: grpc, containerPort: 7421}
            {{- end }}
            - {name: metrics, containerPort: 9464}
          # The port opens once the database is migrated, which may take ten minutes.
          startupProbe:
            httpGet: {path: /livez, port: metrics}
            periodSeconds: 2
            failureThreshold: 300
          livenessProbe:
            httpGet: {path: /livez, port: metrics}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          resources: {{ toJson $settings.resources }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- include "agenthub.restricted" $ | nindent 10 }}
          volumeMounts:
            {{- range prepend (keys $files | sortAlpha) "config" }}
            - {name: {{ . }}, mountPath: /etc/agenthub/{{ . }}, readOnly: true}
            {{- end }}
            {{- if not $cluster }}
            - {name: data, mountPath: /var/lib/agenthub}
            # SQLite's temporary files.
            - {name: tmp, mountPath: /tmp}
            {{- end }}
            {{- range $settings.extraVolumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}}
        {{- range $folder, $source := $files }}
        - name: {{ $folder }}
          secret:
            secretName: {{ first $source | quote }}
            defaultMode: 0440
            items:
              {{- range rest $source }}
              - {key: {{ . }}, path: {{ . }}}
              {{- end }}
        {{- end }}
        {{- if not $cluster }}
        - name: data
          persistentVolumeClaim: {claimName: {{ include "agenthub.claim" $ | quote }}}
        - {name: tmp, emptyDir: {}}
        {{- end }}
        {{- range $settings.extraVolumes }}
        - {{ toJson . }}
        {{- end }}
{{- if ne $role "courier" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "agenthub.metadata" $this | nindent 2 }}
spec:
  selector:
    {{- include "agenthub.selector" $this | nindent 4 }}
  {{- if $needs.http }}
  ports: [{name: http, port: 80, targetPort: http}]
  {{- else }}
  # The other roles keep a stream to every hub, and judge its health themselves.
  clusterIP: None
  publishNotReadyAddresses: true
  ports: [{name: grpc, port: 7421, targetPort: grpc, appProtocol: tls}]
  {{- end }}
{{- end }}
{{- if $scales }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "agenthub.metadata" $this | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}}
  minReplicas: {{ int $settings.autoscaling.minReplicas }}
  maxReplicas: {{ int $settings.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ int $settings.autoscaling.cpuUtilization }}}
    {{- range $settings.autoscaling.metrics }}
    - {{ toJson . }}
    {{- end }}
  behavior: {{ toJson $settings.autoscaling.behavior }}
{{- end }}
{{- if and $cluster $settings.disruptionBudget.enabled }}
---
{{ include "agenthub.disruptionBudget" (list $ $role $settings.disruptionBudget.maxUnavailable) }}
{{- end }}
{{- end }}
