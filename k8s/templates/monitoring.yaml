{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "graygate.metadata" (list . "monitoring" "services") | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  selector:
    matchLabels: {app.kubernetes.io/name: graygate}
  endpoints: [{port: metrics}, {port: http}]
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "graygate.metadata" (list . "monitoring" "sidecars") | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  namespaceSelector: {any: true}
  selector:
    matchLabels: {graygate.io/injected: "true"}
  podMetricsEndpoints: [{port: graygate-admin}]
{{- end }}
