# One Job opts in by its own label. Its client ignores proxy variables, so nftables catches its
# traffic; the namespace must allow privileged Pods.
apiVersion: batch/v1
kind: Job
metadata:
  name: nightly-report
spec:
  template:
    metadata:
      labels:
        graygate.io/inject: enabled
      annotations:
        graygate.io/intercept: redirect
        graygate.io/exclude-ports: "5432, 6379"
    spec:
      restartPolicy: Never
      containers:
        - name: agent
          image: your-agent
          securityContext: {runAsUser: 1000}
