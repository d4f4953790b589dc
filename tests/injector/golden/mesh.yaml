# A CronJob's Pod that asks for the redirect, after Istio has had its turn.
apiVersion: v1
kind: Pod
metadata:
  generateName: nightly-29981520-
  ownerReferences: [{kind: Job, name: nightly-29981520, controller: true}]
  annotations:
    graygate.io/intercept: redirect
    graygate.io/exclude-ports: "5432,6379"
    graygate.io/first-port: "9700"
spec:
  initContainers:
    - {name: istio-init, image: istio}
    - {name: istio-proxy, image: istio, restartPolicy: Always}
    - {name: fetch, image: curl}
  containers:
    - {name: agent, image: agent, envFrom: [{configMapRef: {name: settings}}]}
