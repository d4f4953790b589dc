apiVersion: batch/v1
kind: Job
metadata:
  {{- include "graygate.metadata" (list . "migration") | nindent 2 }}
  annotations:
    # The built-in database is not there before the install.
    helm.sh/hook: {{ if include "graygate.builtinDatabase" . }}post{{ else }}pre{{ end }}-install,pre-upgrade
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
