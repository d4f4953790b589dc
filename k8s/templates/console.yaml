{{- range $name, $set := .Values.policies }}
{{- if not $set.configMap }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "graygate.metadata" (list $ "console" (print "policies-" $name)) | nindent 2 }}
{{- with $set.files }}
data:
  {{- toYaml . | nindent 2 }}
{{- end }}
---
{{- end }}
{{- end }}
apiVersion: v1
kind: Service
metadata:
  {{- include "graygate.metadata" (list . "console") | nindent 2 }}
spec:
  selector:
    {{- include "graygate.selector" "console" | nindent 4 }}
  ports: [{name: http, port: 8702}, {name: metrics, port: 8701}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "graygate.metadata" (list . "console") | nindent 2 }}
spec:
  strategy: {type: Recreate} # two publishers with different files would take turns
  selector:
    matchLabels:
      {{- include "graygate.selector" "console" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "graygate.selector" "console" | nindent 8 }}
      annotations:
        {{- include "graygate.checksum" . | nindent 8 }}
        kubectl.kubernetes.io/default-container: console
    spec:
      {{- include "graygate.pod" (dict "root" .) | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: publisher
          {{- include "graygate.container" (list . .Values.console.resources) | nindent 10 }}
          command: [graygate, publish, --watch, "--admin={{ include "graygate.any" . }}:8701"]
          args:
            {{- range $name, $set := .Values.policies }}
            {{- with $set.preset }}
            - {{ print $name "=@" . | quote }}
            {{- end }}
            - {{ $name }}=/var/run/graygate/policies/{{ $name }}
            {{- end }}
          {{- include "graygate.env" (list . list) | nindent 10 }}
            - {name: GRAYGATE_OPERATOR, value: the chart's ConfigMaps}
          ports: [{name: metrics, containerPort: 8701}]
          {{- include "graygate.probes" "metrics" | nindent 10 }}
          volumeMounts:
            - {name: scratch, mountPath: /var/run/graygate/scratch}
            {{- range $name, $_ := .Values.policies }}
            - {name: policies-{{ $name }}, mountPath: /var/run/graygate/policies/{{ $name }}, readOnly: true}
            {{- end }}
        - name: console
          {{- include "graygate.container" (list . .Values.console.resources) | nindent 10 }}
          command: [graygate, console, "--listen={{ include "graygate.any" . }}:8702"]
          {{- include "graygate.env" (list . .Values.console.envFrom) | nindent 10 }}
            - {name: GRAYGATE_KEEP_FOR, value: {{ quote .Values.console.keepFor }}}
            {{- $trial := ternary "8GB" "" (ne (include "graygate.builtinDatabase" .) "") }}
            - {name: GRAYGATE_KEEP_SIZE, value: {{ .Values.console.keepSize | default $trial | quote }}}
            {{- include "graygate.key" (list . "GRAYGATE_ADMIN_TOKEN") | nindent 12 }}
          ports: [{name: http, containerPort: 8702}]
          {{- include "graygate.probes" "http" | nindent 10 }}
          volumeMounts:
            - {name: scratch, mountPath: /var/run/graygate/scratch}
      volumes:
        - {name: scratch, emptyDir: {}}
        {{- range $name, $set := .Values.policies }}
        - name: policies-{{ $name }}
          configMap: {name: {{ $set.configMap | default (print "graygate-policies-" $name) | quote }}}
        {{- end }}
