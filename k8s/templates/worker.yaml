apiVersion: v1
kind: Service
metadata:
  {{- include "graygate.metadata" (list . "worker") | nindent 2 }}
spec:
  clusterIP: None
  selector:
    {{- include "graygate.selector" "worker" | nindent 4 }}
  ports: [{name: metrics, port: 8701}]
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "graygate.metadata" (list . "worker") | nindent 2 }}
spec:
  replicas: {{ .Values.worker.replicas }}
  selector:
    matchLabels:
      {{- include "graygate.selector" "worker" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "graygate.selector" "worker" | nindent 8 }}
      annotations:
        {{- include "graygate.checksum" . | nindent 8 }}
    spec:
      {{- include "graygate.pod" (dict "root" .) | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: worker
          {{- include "graygate.container" (list . .Values.worker.resources) | nindent 10 }}
          command: [graygate, worker, "--admin={{ include "graygate.any" . }}:8701"]
          {{- include "graygate.env" (list . list) | nindent 10 }}
          ports: [{name: metrics, containerPort: 8701}]
          {{- include "graygate.probes" "metrics" | nindent 10 }}
          volumeMounts:
            - {name: scratch, mountPath: /var/run/graygate/scratch}
      volumes:
        - {name: scratch, emptyDir: {}}
---
{{ include "graygate.disruptionBudget" (list . "worker") }}
