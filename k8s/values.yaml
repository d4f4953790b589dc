# No image is published: build k8s/Dockerfile and push it where your cluster can pull it.
image:
  repository: graygate
  tag: "" # the chart's appVersion
  pullPolicy: IfNotPresent
  pullSecrets: [] # names; each agent namespace needs them too

# true where Pods have only IPv6 addresses.
ipv6: false

# A Secret to use in place of the generated one, with GRAYGATE_FLEET_KEY (32 characters or more),
# GRAYGATE_ADMIN_TOKEN, GRAYGATE_JUDGE_KEY and POSTGRES_PASSWORD. Set it under `helm template`
# and Argo CD, which would generate new keys on every run.
existingSecret: ""

database:
  # Your PostgreSQL, as a role with CREATEROLE that owns the database: one of these two.
  url: ""
  urlSecret: "" # a Secret with the key `url`
  # Where sidecars reach it, if elsewhere, such as postgresql://pgbouncer.db.svc:6432/graygate.
  sidecarUrl: ""
  # Used when neither is set. For trials: it has one replica and no backups.
  builtin:
    image: postgres:17-bookworm
    storage: 10Gi
    storageClass: ""
    resources:
      requests: {cpu: 250m, memory: 512Mi}
      limits: {memory: 2Gi}

# Sets of policies. A Pod runs `default` unless its annotation graygate.io/policies names another.
# A set is its preset, plus the files of its ConfigMap, which replace policies of the same name.
policies:
  default:
    preset: default # or a preset's name, or "" for none
    files: {} # file name -> text, for the ConfigMap graygate-policies-default
    # configMap: my-policies   # your own ConfigMap, in place of `files`

judges:
  # `name` is starter, jev or a URL. With a `checkpoint`, the chart exports and serves it instead.
  request: {name: starter, checkpoint: "", revision: ""}
  response: {name: starter, checkpoint: "", revision: ""}
  # A Secret whose TYPESAFE_API_KEY, GRAYGATE_JUDGE_KEY or GRAYGATE_CHAT_KEY sidecars need.
  keysSecret: ""
  serving:
    topology: shared # two processes on one GPU; `split` is two autoscaled Deployments
    device: cuda
    tag: "" # of the image; by default the one above, with -cuda on CUDA
    resources:
      requests: {cpu: "2", memory: 8Gi}
      limits: {memory: 16Gi}
    nodeSelector: {}
    tolerations:
      - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
    autoscaling:
      minReplicas: 1
      maxReplicas: 4
      metrics: # this one needs a metrics adapter for Prometheus
        - type: Pods
          pods:
            metric: {name: graygate_judge_queued}
            target: {type: AverageValue, averageValue: "16"}
  export:
    tag: "" # by default the serving image; a language model needs one built with optimum
    hubSecret: "" # a Secret with HF_TOKEN
    resources:
      # Small: it must fit beside the judge that waits for it, and uses what that has reserved.
      requests: {cpu: 100m, memory: 512Mi}
      limits: {memory: 24Gi}
  volume:
    existingClaim: ""
    storage: 40Gi
    storageClass: ""
    accessMode: ReadWriteOnce # keeps the judges on one node; ReadWriteMany lets them spread

sidecar:
  # Hosts that agents reach directly, besides the API server. These hand out cloud credentials.
  noProxy: [169.254.169.254, 169.254.170.23, metadata.google.internal]
  extraRoots: "" # PEM: your private CAs, for agents and sidecars to trust
  # Each is also a Pod's annotation, as in graygate.io/open-hosts.
  defaults:
    openHosts: ["*"]
    passHosts: []
    via: ""
    noVia: []
    intercept: variables
    excludePorts: []
    redactPersonal: false
    cpuRequest: 100m
    cpuLimit: "1"
    memoryRequest: 256Mi
    memoryLimit: 512Mi

injector:
  replicas: 2
  failurePolicy: Ignore # Fail, once policies enforce
  requireSidecar: warn # of a Pod that should have a sidecar and has none: warn, deny or none
  certificate:
    source: chart # or cert-manager, or secret
    secret: "" # with `secret`: a TLS Secret for graygate-injector.NAMESPACE.svc
    caBundle: "" # PEM. With `secret`, its CA; with `chart`, more CAs to trust during a rotation
  resources:
    requests: {cpu: 100m, memory: 128Mi}
    limits: {memory: 512Mi}

console:
  keepFor: 30d # of the log's rows; "" keeps them for ever
  keepSize: "" # such as 200GB; with the built-in database, 8GB
  envFrom: [] # such as a Secret with GRAYGATE_WEBHOOK and GRAYGATE_WEBHOOK_SECRET
  resources:
    requests: {cpu: 100m, memory: 256Mi}
    limits: {memory: 1Gi}

# They judge what Pods that are gone left pending, and help the others.
worker:
  replicas: 1
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}

networkPolicy:
  enabled: true
  consoleFrom: [] # peers that may reach the console, such as your ingress controller
  metricsFrom: # peers that may reach the other components' metrics
    - namespaceSelector: {}
      podSelector: {matchLabels: {app.kubernetes.io/name: prometheus}}

monitoring:
  enabled: false # a ServiceMonitor, and a PodMonitor for the sidecars
  labels: {}

nodeSelector: {}
tolerations: []
