{{- if .Values.networkPolicy.enabled }}
{{- $ours := dict "podSelector" (dict "matchLabels" (dict "app.kubernetes.io/name" "graygate")) }}
{{- $sidecars := dict "namespaceSelector" dict "podSelector" (dict "matchLabels" (dict "graygate.io/injected" "true")) }}
{{- $scrapers := .Values.networkPolicy.metricsFrom }}
{{- $judged := concat (list $ours $sidecars) $scrapers }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "graygate.metadata" (list . "network" "closed") | nindent 2 }}
spec:
  podSelector: {{ toJson $ours.podSelector }}
  policyTypes: [Ingress]
  ingress:
    - from: {{ append $scrapers $ours | toJson }}
      ports: [{port: metrics}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "graygate.metadata" (list . "injector") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "graygate.selector" "injector" | nindent 6 }}
  ingress:
    - ports: [{port: webhook}] # from anywhere: the API server is no Pod
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "graygate.metadata" (list . "console") | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "graygate.selector" "console" | nindent 6 }}
  ingress:
    - from: {{ concat (list $ours) $scrapers .Values.networkPolicy.consoleFrom | toJson }}
      ports: [{port: http}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "graygate.metadata" (list . "network" "for-sidecars") | nindent 2 }}
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: graygate}
    matchExpressions:
      - key: app.kubernetes.io/component
        operator: In
        values: [postgres, judge, judge-request, judge-response]
  ingress:
    - from: {{ list $ours $sidecars | toJson }}
      ports: [{port: postgres}]
    - from: {{ toJson $judged }}
      ports: [{port: request}, {port: response}]
{{- end }}
