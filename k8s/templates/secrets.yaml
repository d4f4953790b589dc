{{- if not .Values.existingSecret }}
{{- $earlier := (lookup "v1" "Secret" .Release.Namespace "graygate-keys").data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "graygate.metadata" (list . "keys") | nindent 2 }}
  annotations:
    helm.sh/resource-policy: keep # as the built-in database's volume is kept
data:
  {{- range list "GRAYGATE_FLEET_KEY" "GRAYGATE_ADMIN_TOKEN" "GRAYGATE_JUDGE_KEY" "POSTGRES_PASSWORD" }}
  {{ . }}: {{ get $earlier . | default (randAlphaNum 48 | b64enc) }}
  {{- end }}
{{- end }}
{{- if and .Values.database.url (not .Values.database.urlSecret) }}
---
apiVersion: v1
kind: Secret
metadata:
  {{- include "graygate.metadata" (list . "database") | nindent 2 }}
  annotations:
    # A hook, so that the migration finds it.
    helm.sh/hook: pre-install,pre-upgrade,pre-rollback
    helm.sh/hook-weight: "-1"
data:
  url: {{ b64enc .Values.database.url }}
{{- end }}
