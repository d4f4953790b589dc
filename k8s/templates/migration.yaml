apiVersion: batch/v1
kind: Job
metadata:
  {{- include "graygate.metadata" (list . "migration") | nindent 2 }}
  annotations:
    # The built-in database may not run until this very install or upgrade has been applied.
    helm.sh/hook: {{ if include "graygate.builtinDatabase" . }}post-install,post-upgrade{{ else }}pre-install,pre-upgrade{{ end }}
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
spec:
  backoffLimit: 8
  template:
    metadata:
      labels:
        {{- include "graygate.selector" "migration" | nindent 8 }}
    spec:
      {{- include "graygate.pod" (dict "root" .) | nindent 6 }}
      automountServiceAccountToken: false
      restartPolicy: OnFailure
      containers:
        - name: migration
          {{- include "graygate.container" (list . .Values.injector.resources) | nindent 10 }}
          command: [graygate, db, upgrade]
          env:
            {{- include "graygate.databaseEnv" . | nindent 12 }}
