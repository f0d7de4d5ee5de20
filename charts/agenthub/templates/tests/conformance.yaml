{{- $test := .Values.test }}
{{- $cluster := include "agenthub.isCluster" . }}
{{- $front := include "agenthub.front" . }}
{{- $url := $test.url | default (ternary (include "agenthub.publicUrl" .) (printf "http://%s:80" (include "agenthub.name" (list . $front))) (empty $front)) | trimSuffix "/" }}
{{- if and $cluster (not $front) (eq (toString .Values.config.server.instance_urls) "subdomain") (not $test.url) }}
  {{- $url = replace "://" (printf "://%s." $test.instance) $url }}
{{- else if $cluster }}
  {{- $url = printf "%s/t/%s" $url $test.instance }}
{{- end }}
{{- $readsVolume := and (not $cluster) (not $test.ownerTokenSecret) }}
{{- $settings := include "agenthub.settings" (list . (ternary "server" "test" (empty $cluster))) | fromYaml }}
{{- if $readsVolume }}
  {{- /* The volume is attached to the hub's node. */}}
  {{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "agenthub.selector" (list . "server") | fromYaml)) }}
  {{- $_ := set $settings "affinity" (dict "podAffinity" (dict "requiredDuringSchedulingIgnoredDuringExecution" (list $term))) }}
{{- end }}
apiVersion: v1
kind: Pod
metadata:
  {{- include "agenthub.metadata" (list . "test") | nindent 2 }}
  annotations:
    helm.sh/hook: test
    helm.sh/hook-delete-policy: before-hook-creation
    kubectl.kubernetes.io/default-container: conformance
spec:
  {{- include "agenthub.pod" (list . $settings) | nindent 2 }}
  restartPolicy: Never
  initContainers:
    - name: copy-shell
      image: {{ quote $test.shellImage }}
      command: [cp, /bin/busybox, /tools/sh]
      resources: {{ toJson $settings.resources }}
      {{- include "agenthub.restricted" $ | nindent 6 }}
      volumeMounts: [{name: tools, mountPath: /tools}]
  containers:
    - name: conformance
      image: {{ include "agenthub.image" . | quote }}
      imagePullPolicy: {{ .Values.image.pullPolicy }}
      command:
        - /tools/sh
        - -c
        - |
          {{- .Files.Get "files/test.sh" | trim | nindent 10 }}
        - test
      args: {{ toStrings $test.args | toJson }}
      env:
        - {name: PATH, value: /usr/local/bin}
        - {name: INSTANCE_URL, value: {{ quote $url }}}
        {{- if $cluster }}
        - {name: INSTANCE, value: {{ quote $test.instance }}}
        - {name: PLAN, value: {{ quote $test.plan }}}
        - {name: AGENTHUB_URL, value: "http://{{ include "agenthub.name" (list . "control") }}:80"}
        {{- include "agenthub.fromSecret" (list "AGENTHUB_PROVIDER_TOKEN" (include "agenthub.secretName" (list . "providerToken")) .Values.providerToken.key) | trim | nindent 8 }}
        {{- else if $readsVolume }}
        - {name: TOKEN_FILE, value: /var/lib/agenthub/owner-token}
        {{- else }}
        {{- include "agenthub.fromSecret" (list "AGENTHUB_TOKEN" $test.ownerTokenSecret "owner-token") | trim | nindent 8 }}
        {{- end }}
        {{- range $settings.extraEnv }}
        - {{ toJson . }}
        {{- end }}
      resources: {{ toJson $settings.resources }}
      {{- include "agenthub.restricted" . | nindent 6 }}
      volumeMounts:
        - {name: tools, mountPath: /tools, readOnly: true}
        {{- if $readsVolume }}
        - {name: data, mountPath: /var/lib/agenthub, readOnly: true}
        {{- end }}
        {{- range $settings.extraVolumeMounts }}
        - {{ toJson . }}
        {{- end }}
  volumes:
    - {name: tools, emptyDir: {}}
    {{- if $readsVolume }}
    - name: data
      persistentVolumeClaim: {claimName: {{ include "agenthub.claim" . | quote }}}
    {{- end }}
    {{- range $settings.extraVolumes }}
    - {{ toJson . }}
    {{- end }}
