{{/* Names are fixed, because the label that opts in is: a cluster has one release. */}}

{{- define "graygate.selector" -}}
app.kubernetes.io/name: graygate
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* (list $ COMPONENT [NAME]) */}}
{{- define "graygate.metadata" -}}
{{- $root := first . -}}
name: graygate-{{ last . }}
namespace: {{ quote $root.Release.Namespace }}
labels:
  {{- include "graygate.selector" (index . 1) | nindent 2 }}
  app.kubernetes.io/instance: {{ quote $root.Release.Name }}
  app.kubernetes.io/version: {{ $root.Chart.AppVersion | quote }}
{{- end }}

{{- define "graygate.tag" }}{{ .Values.image.tag | default .Chart.AppVersion }}{{ end }}
{{- define "graygate.any" }}{{ ternary "[::]" "0.0.0.0" .Values.ipv6 }}{{ end }}
{{- define "graygate.secret" }}{{ .Values.existingSecret | default "graygate-keys" }}{{ end }}
{{- define "graygate.builtinDatabase" }}{{ if not (or .Values.database.url .Values.database.urlSecret) }}true{{ end }}{{ end }}

{{- define "graygate.security" -}}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
{{- end }}

{{/* (dict "root" $ "uid" N "placement" VALUES), the last two optional */}}
{{- define "graygate.pod" -}}
{{- $uid := .uid | default 1555 -}}
{{- $placement := .placement | default .root.Values -}}
enableServiceLinks: false {{- /* or a Service named graygate-X would set GRAYGATE_X_PORT */}}
securityContext:
  runAsNonRoot: true
  runAsUser: {{ $uid }}
  runAsGroup: {{ $uid }}
  fsGroup: {{ $uid }}
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with .root.Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
nodeSelector: {{ toJson $placement.nodeSelector }}
tolerations: {{ toJson $placement.tolerations }}
{{- end }}

{{/* (list $ RESOURCES [TAG]) */}}
{{- define "graygate.container" -}}
{{- $root := first . -}}
image: {{ $root.Values.image.repository }}:{{ slice . 2 | first | default (include "graygate.tag" $root) }}
imagePullPolicy: {{ $root.Values.image.pullPolicy }}
resources: {{ index . 1 | toJson }}
{{ include "graygate.security" . }}
{{- end }}

{{/* The port's name. */}}
{{- define "graygate.probes" -}}
startupProbe: {httpGet: {path: /healthz, port: {{ . }}}, periodSeconds: 2, failureThreshold: 90}
readinessProbe: {httpGet: {path: /healthz, port: {{ . }}}, timeoutSeconds: 5}
livenessProbe: {httpGet: {path: /healthz, port: {{ . }}}, timeoutSeconds: 5, failureThreshold: 6}
{{- end }}

{{/* (list $ KEY [VARIABLE]) */}}
{{- define "graygate.key" -}}
- name: {{ last . }}
  valueFrom: {secretKeyRef: {name: {{ include "graygate.secret" (first .) | quote }}, key: {{ index . 1 }}}}
{{- end }}

{{- define "graygate.databaseEnv" -}}
{{- if include "graygate.builtinDatabase" . -}}
{{ include "graygate.key" (list . "POSTGRES_PASSWORD" "PGPASSWORD") }}
- name: GRAYGATE_DB
  value: postgresql://graygate@graygate-postgres.{{ .Release.Namespace }}.svc/graygate
{{- else -}}
- name: GRAYGATE_DB
  valueFrom: {secretKeyRef: {name: {{ .Values.database.urlSecret | default "graygate-database" | quote }}, key: url}}
{{- end }}
{{- end }}

{{/* For a process that uses the database and the judges: (list $ MORE_ENV_FROM) */}}
{{- define "graygate.env" -}}
{{- $root := first . }}
{{- $sources := last . }}
{{- with $root.Values.judges.keysSecret }}
{{- $sources = append $sources (dict "secretRef" (dict "name" .)) }}
{{- end -}}
envFrom: {{ toJson $sources }}
env:
  {{- include "graygate.databaseEnv" $root | nindent 2 }}
  {{- if include "graygate.servedGates" $root }}
  {{- include "graygate.key" (list $root "GRAYGATE_JUDGE_KEY") | nindent 2 }}
  {{- end }}
  - {name: GRAYGATE_REQUEST_JUDGE, value: {{ include "graygate.judge" (list $root "request") | quote }}}
  - {name: GRAYGATE_RESPONSE_JUDGE, value: {{ include "graygate.judge" (list $root "response") | quote }}}
  - {name: GRAYGATE_STATE, value: /var/run/graygate/scratch}
  - {name: HOME, value: /var/run/graygate/scratch}
  - {name: TMPDIR, value: /var/run/graygate/scratch}
{{- end }}

{{/* So that Pods restart when a URL that they read from a Secret changes. */}}
{{- define "graygate.checksum" -}}
checksum/database: {{ sha256sum .Values.database.url }}
{{- end }}

{{/* The gates whose judge the chart serves, with spaces between. */}}
{{- define "graygate.servedGates" -}}
{{- $gates := list -}}
{{- range list "request" "response" }}
{{- if (get $.Values.judges .).checkpoint }}{{ $gates = append $gates . }}{{ end }}
{{- end }}
{{- join " " $gates }}
{{- end }}

{{- define "graygate.judgePort" }}{{ ternary 8800 8801 (eq . "request") }}{{ end }}

{{/* A served judge's values. Its name changes with its weights, and so do the policies' versions. */}}
{{- define "graygate.model" -}}
{{- if not (or .revision (hasPrefix "/" .checkpoint)) }}
{{- fail (printf "pin the checkpoint %s: set its `revision` to a commit" .checkpoint) }}
{{- end }}
{{- $parts := list (base .checkpoint) (trunc 12 .revision) (base (.layout | default "") | trimAll ".") }}
{{- regexReplaceAll "[^\\w.-]" (compact $parts | join "-") "-" }}
{{- end }}

{{/* (list $ GATE) */}}
{{- define "graygate.judge" -}}
{{- $root := first . -}}
{{- $judge := get $root.Values.judges (last .) -}}
{{- if $judge.checkpoint -}}
http://graygate-judge-{{ last . }}.{{ $root.Release.Namespace }}.svc:{{ include "graygate.judgePort" (last .) }}#model={{ include "graygate.model" $judge }}&local=true
{{- else }}{{ $judge.name }}{{ end }}
{{- end }}

{{/* (list $ COMPONENT) */}}
{{- define "graygate.disruptionBudget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "graygate.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "graygate.selector" (last .) | nindent 6 }}
{{- end }}
