- {op: add, path: /metadata/labels/graygate.io~1injected, value: 'true'}
- op: add
  path: /metadata/annotations
  value: {cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes: 'graygate-state,graygate-trust',
    graygate.io/status: injected}
- op: add
  path: /spec/containers/0/env
  value:
  - {name: HTTPS_PROXY, value: 'http://127.0.0.1:8700'}
  - {name: https_proxy, value: 'http://127.0.0.1:8700'}
  - {name: HTTP_PROXY, value: 'http://127.0.0.1:8700'}
  - {name: http_proxy, value: 'http://127.0.0.1:8700'}
  - {name: NO_PROXY, value: '$(KUBERNETES_SERVICE_HOST),kubernetes.default,kubernetes.default.svc,kubernetes.default.svc.cluster.local,metadata.test,127.0.0.87,127.0.0.1:8701'}
  - {name: no_proxy, value: '$(KUBERNETES_SERVICE_HOST),kubernetes.default,kubernetes.default.svc,kubernetes.default.svc.cluster.local,metadata.test,127.0.0.87,127.0.0.1:8701'}
  - {name: NODE_USE_ENV_PROXY, value: '1'}
  - {name: GRAYGATE_URL, value: 'http://127.0.0.87:8701'}
  - {name: SSL_CERT_FILE, value: /var/run/graygate/trust/ca-bundle.crt}
  - {name: REQUESTS_CA_BUNDLE, value: /var/run/graygate/trust/ca-bundle.crt}
  - {name: CURL_CA_BUNDLE, value: /var/run/graygate/trust/ca-bundle.crt}
  - {name: NODE_EXTRA_CA_CERTS, value: /var/run/graygate/trust/ca-bundle.crt}
  - {name: AWS_CA_BUNDLE, value: /var/run/graygate/trust/ca-bundle.crt}
  - {name: GIT_SSL_CAINFO, value: /var/run/graygate/trust/ca-bundle.crt}
  - {name: GRPC_DEFAULT_SSL_ROOTS_FILE_PATH, value: /var/run/graygate/trust/ca-bundle.crt}
  - {name: HTTPLIB2_CA_CERTS, value: /var/run/graygate/trust/ca-bundle.crt}
- op: add
  path: /spec/containers/0/volumeMounts
  value:
  - {name: graygate-trust, mountPath: /var/run/graygate/trust, readOnly: true}
- op: add
  path: /spec/initContainers
  value:
  - name: graygate
    image: registry.test/graygate:1
    imagePullPolicy: IfNotPresent
    securityContext:
      runAsNonRoot: true
      runAsUser: 1555
      runAsGroup: 1555
      readOnlyRootFilesystem: true
      allowPrivilegeEscalation: false
      capabilities:
        drop: [ALL]
      seccompProfile: {type: RuntimeDefault}
    resources:
      requests: {cpu: 100m, memory: 256Mi}
      limits: {cpu: '1', memory: 512Mi}
    restartPolicy: Always
    command: [graygate, run]
    args: []
    envFrom:
    - secretRef: {name: graygate-sidecar}
    env:
    - name: POD_NAMESPACE
      valueFrom:
        fieldRef: {fieldPath: metadata.namespace}
    - name: GRAYGATE_INSTANCE
      valueFrom:
        fieldRef: {fieldPath: metadata.name}
    - {name: GRAYGATE_SCOPE, value: $(POD_NAMESPACE)/refunds}
    - {name: GRAYGATE_POLICY_SET, value: default}
    - {name: GRAYGATE_REQUEST_JUDGE, value: starter}
    - {name: GRAYGATE_RESPONSE_JUDGE, value: starter}
    - {name: GRAYGATE_LISTEN, value: '127.0.0.1:8700'}
    - {name: GRAYGATE_ADMIN, value: '0.0.0.0:8701'}
    - {name: GRAYGATE_OPEN_HOSTS, value: '*'}
    - {name: GRAYGATE_PASS_HOSTS, value: '$(KUBERNETES_SERVICE_HOST),kubernetes.default,kubernetes.default.svc,kubernetes.default.svc.cluster.local'}
    - {name: GRAYGATE_CA_CERT, value: /var/run/graygate/ca/tls.crt}
    - {name: GRAYGATE_CA_KEY, value: /var/run/graygate/ca/tls.key}
    - {name: GRAYGATE_STATE, value: /var/run/graygate/state}
    - {name: GRAYGATE_DRAIN, value: '5'}
    - {name: SSL_CERT_FILE, value: /var/run/graygate/trust/ca-bundle.crt}
    - {name: TMPDIR, value: /var/run/graygate/state}
    - {name: HOME, value: /var/run/graygate/state}
    ports:
    - {name: graygate-admin, containerPort: 8701}
    startupProbe:
      httpGet: {path: /readyz, port: 8701}
      timeoutSeconds: 5
      periodSeconds: 1
      failureThreshold: 120
    readinessProbe:
      httpGet: {path: /readyz, port: 8701}
      timeoutSeconds: 5
      periodSeconds: 10
    livenessProbe:
      httpGet: {path: /healthz, port: 8701}
      timeoutSeconds: 5
      periodSeconds: 10
      failureThreshold: 6
    volumeMounts:
    - {name: graygate-state, mountPath: /var/run/graygate/state}
    - {name: graygate-ca, mountPath: /var/run/graygate/ca, readOnly: true}
    - {name: graygate-trust, mountPath: /var/run/graygate/trust, readOnly: true}
    - {name: graygate-trust, mountPath: /var/run/secrets/kubernetes.io/serviceaccount, readOnly: true}
- op: add
  path: /spec/volumes
  value:
  - name: graygate-state
    emptyDir: {sizeLimit: 1Gi}
  - name: graygate-ca
    secret: {secretName: graygate-ca}
  - name: graygate-trust
    configMap: {name: graygate-trust}
