# An agent that knows nothing of Graygate. Only the namespace's label is needed; the annotations
# show what a workload can change.
apiVersion: v1
kind: Namespace
metadata:
  name: support
  labels:
    graygate.io/inject: enabled
    pod-security.kubernetes.io/enforce: restricted
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: refunds
  namespace: support
spec:
  selector:
    matchLabels: {app: refunds}
  template:
    metadata:
      labels: {app: refunds}
      annotations:
        graygate.io/purpose: Answers customers' questions about their orders, and issues refunds.
        graygate.io/pass-hosts: payments.example.com # it wants a client certificate
        graygate.io/memory-limit: 768Mi
    spec:
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: agent
          image: your-agent
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
