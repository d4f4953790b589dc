{{- if include "graygate.builtinDatabase" . }}
{{- $builtin := .Values.database.builtin }}
apiVersion: v1
kind: Service
metadata:
  {{- include "graygate.metadata" (list . "postgres") | nindent 2 }}
spec:
  selector:
    {{- include "graygate.selector" "postgres" | nindent 4 }}
  ports: [{name: postgres, port: 5432}]
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "graygate.metadata" (list . "postgres") | nindent 2 }}
spec:
  serviceName: graygate-postgres
  selector:
    matchLabels:
      {{- include "graygate.selector" "postgres" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "graygate.selector" "postgres" | nindent 8 }}
    spec:
      {{- include "graygate.pod" (dict "root" . "uid" 999) | nindent 6 }}
      automountServiceAccountToken: false
      containers:
        - name: postgres
          image: {{ $builtin.image }}
          args: [-c, max_connections=200]
          env:
            {{- include "graygate.key" (list . "POSTGRES_PASSWORD") | nindent 12 }}
            - {name: POSTGRES_USER, value: graygate}
            - {name: PGDATA, value: /data/postgres}
          ports: [{name: postgres, containerPort: 5432}]
          readinessProbe:
            exec: {command: [pg_isready, -h, 127.0.0.1, -U, graygate]}
            periodSeconds: 3
            timeoutSeconds: 5 # a busy database must not drop out of its Service
          resources: {{ toJson $builtin.resources }}
          {{- include "graygate.security" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: sockets, mountPath: /var/run/postgresql}
            - {name: scratch, mountPath: /tmp}
            - {name: memory, mountPath: /dev/shm}
      volumes:
        - {name: sockets, emptyDir: {}}
        - {name: scratch, emptyDir: {}}
        - {name: memory, emptyDir: {medium: Memory}}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $builtin.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources: {requests: {storage: {{ $builtin.storage }}}}
{{- end }}
