# An agent behind a company proxy, with a private CA and the Guaranteed class.
apiVersion: v1
kind: Pod
metadata:
  name: reports
  annotations:
    graygate.io/purpose: Writes reports that cost under $5.
    graygate.io/containers: agent
    graygate.io/open-hosts: "*.example.com, api.test"
    graygate.io/response-judge: jev
spec:
  containers:
    - name: agent
      image: agent
      env:
        - {name: LOGIN, valueFrom: {secretKeyRef: {name: proxy, key: login}}}
        - {name: HTTPS_PROXY, value: "http://$(LOGIN)@proxy.corp:3128"}
        - {name: no_proxy, value: ".corp, 10.0.0.0/8"}
        - {name: REQUESTS_CA_BUNDLE, value: /etc/corp/ca.pem}
        - {name: API_KEY, value: not-for-the-sidecar}
      resources: &fixed {limits: {cpu: "1", memory: 1Gi}}
      volumeMounts: [{name: corp, mountPath: /etc/corp}]
    - {name: logs, image: logs, resources: *fixed}
  volumes: [{name: corp, configMap: {name: corp-ca}}]
