{{- $gates := include "graygate.servedGates" . | splitList " " | compact }}
{{- $judges := .Values.judges }}
{{- $split := eq $judges.serving.topology "split" }}
{{- if and $gates (not $judges.volume.existingClaim) }}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "graygate.metadata" (list . "export" "models") | nindent 2 }}
spec:
  accessModes: [{{ $judges.volume.accessMode }}]
  {{- with $judges.volume.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources: {requests: {storage: {{ $judges.volume.storage }}}}
{{- end }}
{{- if and $gates (not $split) }}
---
{{ include "graygate.judgeDeployment" (list . "judge" $gates) }}
{{- end }}

{{- range $gate := $gates }}
{{- $judge := get $judges $gate }}
{{- $component := ternary (print "judge-" $gate) "judge" $split }}
{{- $pod := include "graygate.exportPod" (list $ $judge) }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- /* A Job cannot be edited, so a changed one has a new name. */}}
  {{- include "graygate.metadata" (list $ "export" (printf "export-%s-%.8s" $gate (sha256sum $pod))) | nindent 2 }}
spec:
  template:
    {{- $pod | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "graygate.metadata" (list $ $component (print "judge-" $gate)) | nindent 2 }}
spec:
  selector:
    {{- include "graygate.selector" $component | nindent 4 }}
  ports: [{name: http, port: {{ include "graygate.judgePort" $gate }}}]
{{- if $split }}
---
{{ include "graygate.judgeDeployment" (list $ $component (list $gate)) }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "graygate.metadata" (list $ $component) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: graygate-{{ $component }}}
  {{- toYaml $judges.serving.autoscaling | nindent 2 }}
{{- end }}
{{- end }}

{{- define "graygate.exportPod" -}}
{{- $root := first . }}
{{- $judge := last . }}
{{- $export := $root.Values.judges.export -}}
metadata:
  labels:
    {{- include "graygate.selector" "export" | nindent 4 }}
    graygate.io/models: written
spec:
  {{- include "graygate.modelPod" (list $root "read") | nindent 2 }}
  restartPolicy: OnFailure
  containers:
    - name: export
      {{- $tag := $export.tag | default (include "graygate.servingTag" $root) }}
      {{- include "graygate.container" (list $root $export.resources $tag) | nindent 6 }}
      command: [sh, -c, '[ -e "$2/manifest.json" ] || exec graygate export "$@"', export]
      args:
        - {{ quote $judge.checkpoint }}
        - {{ include "graygate.bundle" $judge }}
        - --name={{ include "graygate.model" $judge }}
        {{- with $judge.revision }}
        - --revision={{ . }}
        {{- end }}
        {{- with $judge.layout }}
        - {{ print "--layout=" . | quote }}
        {{- end }}
      {{- with $export.hubSecret }}
      envFrom: [{secretRef: {name: {{ quote . }}}}]
      {{- end }}
      env:
        - {name: HOME, value: /var/run/graygate/scratch}
        - {name: TMPDIR, value: /var/run/graygate/scratch}
      volumeMounts:
        - {name: models, mountPath: /var/run/graygate/models}
        - {name: scratch, mountPath: /var/run/graygate/scratch}
{{- end }}
