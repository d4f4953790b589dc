apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "graygate.metadata" (list . "injector") | nindent 2 }}
---
# In other namespaces it reaches these three objects, and no other Secret.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {name: graygate-injector}
rules:
  - {apiGroups: [""], resources: [namespaces], verbs: [list, watch]}
  - {apiGroups: [""], resources: [pods], verbs: [watch]}
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [graygate-sidecar, graygate-ca]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [graygate-trust]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: graygate-injector}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: graygate-injector}
subjects: [{kind: ServiceAccount, name: graygate-injector, namespace: {{ quote .Release.Namespace }}}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  {{- include "graygate.metadata" (list . "injector") | nindent 2 }}
rules:
  - apiGroups: [""]
    resources: [secrets]
    resourceNames: [graygate-last-known]
    verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  {{- include "graygate.metadata" (list . "injector") | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: graygate-injector}
subjects: [{kind: ServiceAccount, name: graygate-injector, namespace: {{ quote .Release.Namespace }}}]
