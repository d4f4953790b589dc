{{- $defaults := deepCopy .Values.sidecar.defaults }}
{{- range list "cpuRequest" "cpuLimit" "memoryRequest" "memoryLimit" }}
{{- if hasKey $defaults . }}{{ $_ := set $defaults . (toString (get $defaults .)) }}{{ end }}
{{- end }}
{{- $_ := set $defaults "requestJudge" (include "graygate.judge" (list . "request")) }}
{{- $_ := set $defaults "responseJudge" (include "graygate.judge" (list . "response")) }}
{{- $settings := dict
  "image" (printf "%s:%s" .Values.image.repository (include "graygate.tag" .))
  "pullPolicy" .Values.image.pullPolicy
  "pullSecrets" .Values.image.pullSecrets
  "anyAddress" (include "graygate.any" .)
  "ownNamespace" .Release.Namespace
  "noProxy" .Values.sidecar.noProxy
  "extraRoots" .Values.sidecar.extraRoots
  "defaults" $defaults
  | toPrettyJson }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "graygate.metadata" (list . "injector") | nindent 2 }}
data:
  settings: |
    {{- $settings | nindent 4 }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "graygate.metadata" (list . "injector") | nindent 2 }}
spec:
  selector:
    {{- include "graygate.selector" "injector" | nindent 4 }}
  ports: [{name: webhook, port: 8443}, {name: metrics, port: 8701}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "graygate.metadata" (list . "injector") | nindent 2 }}
spec:
  replicas: {{ .Values.injector.replicas }}
  selector:
    matchLabels:
      {{- include "graygate.selector" "injector" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "graygate.selector" "injector" | nindent 8 }}
      annotations:
        {{- include "graygate.checksum" . | nindent 8 }}
        checksum/settings: {{ sha256sum $settings }}
    spec:
      {{- include "graygate.pod" (dict "root" .) | nindent 6 }}
      serviceAccountName: graygate-injector
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "graygate.selector" "injector" | nindent 14 }}
      containers:
        - name: injector
          {{- include "graygate.container" (list . .Values.injector.resources) | nindent 10 }}
          command: [graygate, injector]
          args:
            - --listen={{ include "graygate.any" . }}:8443
            - --admin={{ include "graygate.any" . }}:8701
            - --tls=/var/run/graygate/tls
            - --settings=/var/run/graygate/injector/settings
            {{- with .Values.database.sidecarUrl }}
            - {{ printf "--sidecar-db=%s" . | quote }}
            {{- end }}
          {{- include "graygate.env" (list . list) | nindent 10 }}
            {{- include "graygate.key" (list . "GRAYGATE_FLEET_KEY") | nindent 12 }}
          ports: [{name: webhook, containerPort: 8443}, {name: metrics, containerPort: 8701}]
          {{- include "graygate.probes" "metrics" | nindent 10 }}
          lifecycle:
            preStop: {sleep: {seconds: 5}} # until the API server has stopped calling this replica
          volumeMounts:
            - {name: tls, mountPath: /var/run/graygate/tls, readOnly: true}
            - {name: settings, mountPath: /var/run/graygate/injector, readOnly: true}
      volumes:
        {{- $certificate := .Values.injector.certificate }}
        - name: tls
          secret:
            {{- if eq $certificate.source "secret" }}
            secretName: {{ required "name your TLS Secret in injector.certificate.secret" $certificate.secret | quote }}
            {{- else }}
            secretName: graygate-injector-tls
            {{- end }}
        - {name: settings, configMap: {name: graygate-injector}}
---
{{ include "graygate.disruptionBudget" (list . "injector") }}
