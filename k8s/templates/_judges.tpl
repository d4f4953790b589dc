{{- define "graygate.servingTag" -}}
{{- $serving := .Values.judges.serving -}}
{{ $serving.tag | default (print (include "graygate.tag" .) (ternary "-cuda" "" (eq $serving.device "cuda"))) }}
{{- end }}

{{/* A judge's values. */}}
{{- define "graygate.bundle" }}/var/run/graygate/models/{{ include "graygate.model" . }}{{ end }}

{{/*
What the export and the judges share: their nodes and the volume of models. (list $ USE...) puts
a Pod beside one that uses the volume so. An export follows a judge, which needs the GPU: alone, it
could tie the volume to a node that has none.
*/}}
{{- define "graygate.modelPod" -}}
{{- $judges := (first .).Values.judges -}}
{{ include "graygate.pod" (dict "root" (first .) "placement" $judges.serving) }}
automountServiceAccountToken: false
{{- if eq $judges.volume.accessMode "ReadWriteOnce" }}
affinity:
  podAffinity:
    requiredDuringSchedulingIgnoredDuringExecution:
      - topologyKey: kubernetes.io/hostname
        labelSelector:
          matchExpressions: [{key: graygate.io/models, operator: In, values: {{ rest . | toJson }}}]
{{- end }}
volumes:
  - {name: scratch, emptyDir: {}}
  - name: models
    persistentVolumeClaim: {claimName: {{ $judges.volume.existingClaim | default "graygate-models" | quote }}}
{{- end }}

{{/* (list $ COMPONENT GATES) */}}
{{- define "graygate.judgeDeployment" -}}
{{- $root := first . }}
{{- $component := index . 1 }}
{{- $gates := last . }}
{{- $serving := $root.Values.judges.serving }}
{{- $resources := deepCopy $serving.resources }}
{{- if eq $serving.device "cuda" }}{{ $_ := merge $resources (dict "limits" (dict "nvidia.com/gpu" 1)) }}{{ end }}
{{- $tag := include "graygate.servingTag" $root -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "graygate.metadata" (list $root $component) | nindent 2 }}
spec:
  strategy:
    rollingUpdate: {maxSurge: 0, maxUnavailable: 1} # there may be no second GPU to start on
  progressDeadlineSeconds: 3600
  selector:
    matchLabels:
      {{- include "graygate.selector" $component | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "graygate.selector" $component | nindent 8 }}
        graygate.io/models: read
    spec:
      {{- include "graygate.modelPod" (list $root "read" "written") | nindent 6 }}
      initContainers:
        - name: wait-for-export
          {{- include "graygate.container" (list $root $root.Values.injector.resources $tag) | nindent 10 }}
          command: [sh, -c, 'for each; do until [ -e "$each/manifest.json" ]; do sleep 2; done; done', wait]
          args:
            {{- range $gates }}
            - {{ include "graygate.bundle" (get $root.Values.judges .) }}
            {{- end }}
          volumeMounts:
            - {name: models, mountPath: /var/run/graygate/models, readOnly: true}
      containers:
        - name: judge
          {{- include "graygate.container" (list $root $resources $tag) | nindent 10 }}
          {{- $commands := list }}
          {{- range $gates }}
          {{- $listen := printf "--listen=%s:%s" (include "graygate.any" $root) (include "graygate.judgePort" .) }}
          {{- $commands = append $commands (list "graygate" "judge" (include "graygate.bundle" (get $root.Values.judges .)) $listen) }}
          {{- end }}
          {{- if eq (len $gates) 1 }}
          command: {{ append (first $commands) (print "--device=" $serving.device) | toJson }}
          {{- else }}
          # Kubernetes gives a GPU to one container, so both processes run in this one. The
          # request judge loads first, and the other takes the CPU if the GPU is then too full.
          command: [bash, -fc]
          args:
            - |
              keep() {
                trap 'kill $!; wait; exit' TERM
                while :; do "$@" & wait $!; sleep 1; done
              }
              trap 'kill `jobs -p`; wait; exit' TERM
              keep {{ first $commands | join " " }} --device={{ $serving.device }} &
              ready="http://{{ ternary "[::1]" "127.0.0.1" $root.Values.ipv6 }}:8800/readyz"
              until python3 -c "import urllib.request as r; r.urlopen('$ready')" 2>/dev/null; do sleep 1; done
              keep {{ last $commands | join " " }} --device={{ ternary "auto" "cpu" (eq $serving.device "cuda") }} &
              wait
          {{- end }}
          env:
            {{- include "graygate.key" (list $root "GRAYGATE_JUDGE_KEY") | nindent 12 }}
            - {name: HOME, value: /var/run/graygate/scratch}
            - {name: TMPDIR, value: /var/run/graygate/scratch}
          ports:
            {{- range $gates }}
            - {name: {{ . }}, containerPort: {{ include "graygate.judgePort" . }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /readyz, port: {{ last $gates }}}
            periodSeconds: 5
            failureThreshold: 120
          # Not /readyz: one judge that reloads its model must not take the other's traffic away.
          readinessProbe: {httpGet: {path: /healthz, port: {{ first $gates }}}, timeoutSeconds: 5}
          livenessProbe: {httpGet: {path: /healthz, port: {{ first $gates }}}, timeoutSeconds: 5, failureThreshold: 12}
          volumeMounts:
            - {name: models, mountPath: /var/run/graygate/models, readOnly: true}
            - {name: scratch, mountPath: /var/run/graygate/scratch}
---
{{ include "graygate.disruptionBudget" (list $root $component) }}
{{- end }}
