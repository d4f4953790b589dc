{{- /* The certificate and the registration are in one file, so that they cannot diverge. */}}
{{- $certificate := .Values.injector.certificate }}
{{- $host := printf "graygate-injector.%s.svc" .Release.Namespace }}
{{- $trusted := $certificate.caBundle }}
{{- if eq $certificate.source "chart" }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace "graygate-injector-tls").data }}
{{- if not $data }}
{{- $ca := genCA "graygate-injector" 3650 }}
{{- $leaf := genSignedCert $host nil (list $host) 3650 $ca }}
{{- $data = dict "ca.crt" (b64enc $ca.Cert) "tls.crt" (b64enc $leaf.Cert) "tls.key" (b64enc $leaf.Key) }}
{{- end }}
{{- $trusted = print (get $data "ca.crt" | b64dec) $trusted }}
apiVersion: v1
kind: Secret
type: kubernetes.io/tls
metadata:
  {{- include "graygate.metadata" (list . "injector" "injector-tls") | nindent 2 }}
data: {{ toJson $data }}
{{- else if eq $certificate.source "cert-manager" }}
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "graygate.metadata" (list . "injector" "self-signed") | nindent 2 }}
spec: {selfSigned: {}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "graygate.metadata" (list . "injector" "injector-ca") | nindent 2 }}
spec:
  isCA: true
  commonName: graygate-injector
  secretName: graygate-injector-ca
  duration: 87600h
  privateKey: {rotationPolicy: Never} # so that old and new certificates verify together
  issuerRef: {name: graygate-self-signed}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata:
  {{- include "graygate.metadata" (list . "injector" "injector-ca") | nindent 2 }}
spec: {ca: {secretName: graygate-injector-ca}}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata:
  {{- include "graygate.metadata" (list . "injector") | nindent 2 }}
spec:
  dnsNames: [{{ $host }}]
  secretName: graygate-injector-tls
  issuerRef: {name: graygate-injector-ca}
{{- else }}
{{- $_ := required "give your Secret's CA in injector.certificate.caBundle" $trusted }}
{{- end }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingWebhookConfiguration
metadata:
  name: graygate
  {{- if eq $certificate.source "cert-manager" }}
  annotations:
    cert-manager.io/inject-ca-from: {{ .Release.Namespace }}/graygate-injector
  {{- end }}
webhooks:
  {{- /* Selectors decide, so that an outage touches only Pods that opted in. */}}
  {{- range list "namespace" "pod" "opt-out" }}
  - name: {{ . }}.inject.graygate.io
    admissionReviewVersions: [v1]
    sideEffects: None
    failurePolicy: {{ ternary "Ignore" $.Values.injector.failurePolicy (eq . "opt-out") }}
    reinvocationPolicy: IfNeeded
    timeoutSeconds: 5
    clientConfig:
      service: {name: graygate-injector, namespace: {{ quote $.Release.Namespace }}, port: 8443, path: /inject}
      {{- if ne $certificate.source "cert-manager" }}
      caBundle: {{ b64enc $trusted }}
      {{- end }}
    rules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
    {{- include "graygate.optIn" (list $ .) | nindent 4 }}
  {{- end }}
{{- if ne .Values.injector.requireSidecar "none" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: graygate-sidecar}
spec:
  matchConstraints:
    resourceRules: [{apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}]
  matchConditions:
    - name: not-host-network
      expression: "!object.spec.?hostNetwork.orValue(false)"
    - name: not-windows
      expression: >-
        object.spec.?os.?name.orValue("") != "windows"
        && object.spec.?nodeSelector[?"kubernetes.io/os"].orValue("") != "windows"
  validations:
    - expression: >-
        object.spec.?initContainers.orValue([]).exists(each, each.name == "graygate"
        && each.?restartPolicy.orValue("") == "Always"
        && each.?command.orValue([]) == ["graygate", "run"])
      message: >-
        this Pod has no Graygate sidecar: the injector did not answer, or another webhook
        removed the sidecar or its restartPolicy
{{- range list "namespace" "pod" }}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: graygate-sidecar-by-{{ . }}}
spec:
  policyName: graygate-sidecar
  validationActions: [{{ title $.Values.injector.requireSidecar }}, Audit]
  matchResources:
    {{- include "graygate.optIn" (list $ .) | nindent 4 }}
{{- end }}
{{- end }}

{{- define "graygate.optIn" -}}
{{- $way := last . -}}
namespaceSelector:
  matchExpressions:
    - {key: kubernetes.io/metadata.name, operator: NotIn, values: [kube-system, {{ quote (first .).Release.Namespace }}]}
    - {key: graygate.io/inject, operator: {{ ternary "NotIn" "In" (eq $way "pod") }}, values: [enabled]}
objectSelector:
  matchExpressions:
    - key: graygate.io/inject
      operator: {{ ternary "NotIn" "In" (eq $way "namespace") }}
      values: [{{ ternary "enabled" "disabled" (eq $way "pod") }}]
{{- end }}
