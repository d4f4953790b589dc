# A Deployment's Pod, as the API server hands it over.
apiVersion: v1
kind: Pod
metadata:
  generateName: refunds-7d9c6b5f4-
  labels: {app: refunds, pod-template-hash: 7d9c6b5f4}
  ownerReferences: [{kind: ReplicaSet, name: refunds-7d9c6b5f4, controller: true}]
spec:
  containers:
    - {name: agent, image: agent}
