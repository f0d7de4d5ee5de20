# A provider's cluster, with Postgres, NATS and Redis of your own. docs/kubernetes.md is the manual.

# `cluster`, or `self-hosted` for one instance in one pod.
mode: cluster

# Required. The address that people use, such as https://hub.example.com.
publicUrl: ""

image:
  # Required. No image is published: build deploy/Dockerfile and push it.
  repository: ""
  # The chart's appVersion, if empty. A digest takes its place.
  tag: ""
  digest: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

fullnameOverride: ""
# "[::]" where pods have IPv6 addresses.
listenAddress: 0.0.0.0

# Keys of docs/configuration.md. Each role gets only the sections that it reads. Secrets do not belong here.
config:
  server:
    instance_urls: path
    # For the proxy to learn that a pod is leaving. The pods' grace period follows it.
    drain_delay_secs: 10
    # Longer than the 60 s for which ingress-nginx keeps an idle connection.
    read_timeout_secs: 65
  courier:
    # Private ranges that platforms may be in. The network policies open the same ones.
    allow: []
  telemetry:
    log_format: json
  provider: {}
  console: {}

postgres:
  # Its key holds a postgres:// URL. Optional for a self-hosted hub, which otherwise uses SQLite.
  existingSecret: ""
  key: url
  # Its ca.crt appears as /etc/agenthub/postgres-ca/ca.crt, for `sslrootcert` in the URL.
  caSecret: ""

nats:
  urls: []
  # Copies of the queue: 3 for a NATS cluster.
  replicas: 1
  existingSecret: ""
  # Which keys that Secret has. password: `user` and `password`. token: `token`. credentials: `nats.creds`.
  login: password
  # With ca.crt, and with tls.crt and tls.key.
  caSecret: ""
  clientCertificateSecret: ""

redis:
  # Its key holds a redis:// or rediss:// URL.
  existingSecret: ""
  key: url
  caSecret: ""

# Without `existingSecret`, the chart makes a Secret for each `generation`, and never changes or deletes it.
masterKey:
  existingSecret: ""
  key: master-key
  generation: 1
  # During a rotation: the Secret with the key that is being replaced.
  oldSecret: ""
  oldKey: master-key

providerToken:
  existingSecret: ""
  key: provider-token
  generation: 1

# Goes with config.provider.webhook_url.
billingWebhookSecret:
  existingSecret: ""
  key: webhook-secret

# Goes with config.console.oidc_issuer.
oidcClientSecret:
  existingSecret: ""
  key: client-secret

# Mutual TLS between the roles.
internalTls:
  # `generated` by the chart, `cert-manager`, or `existing`.
  source: generated
  generation: 1
  # For `existing`: Secrets named PREFIX-ROLE, each with ca.crt, tls.crt and tls.key.
  existingSecretPrefix: ""
  certManager:
    # An issuer that signs nothing else and fills in ca.crt. If empty, the chart makes one.
    issuerRef: {}
    # Pods read their certificates at start, so restart them between a renewal and the expiry.
    duration: 17520h
    renewBefore: 8760h

routing:
  # Also routes NAME.<the public host>, which needs a wildcard record and certificate.
  subdomains: true
  ingress:
    enabled: true
    # The paths and annotations are ingress-nginx's. For another controller, enable the router too.
    className: nginx
    annotations: {}
    # If empty, an https `publicUrl` is served with the controller's default certificate.
    tlsSecret: ""
  httpRoute:
    enabled: false
    parentRefs: []
    annotations: {}
  # An HAProxy that routes to the roles, so that whatever is in front needs only one Service.
  router:
    enabled: false
    image: haproxy:3.2-alpine
    replicas: 2
    resources:
      requests: {cpu: 100m, memory: 128Mi}
      limits: {memory: 1Gi}
    # For each replica. A daemon holds one.
    maxConnections: 10000
    service:
      type: ClusterIP
      annotations: {}

# For every role. The same keys under `roles.NAME` override these.
defaults:
  # Used when autoscaling is off.
  replicas: 2
  autoscaling:
    enabled: true
    minReplicas: 2
    maxReplicas: 8
    cpuUtilization: 70
    # More HorizontalPodAutoscaler metrics.
    metrics: []
    behavior:
      scaleDown:
        stabilizationWindowSeconds: 600
        policies: [{type: Pods, value: 1, periodSeconds: 120}]
  disruptionBudget:
    enabled: true
    maxUnavailable: 1
  minReadySeconds: 5
  resources:
    requests: {cpu: 250m, memory: 128Mi}
    limits: {memory: 512Mi}
  # If empty, replicas prefer different nodes and zones.
  topologySpreadConstraints: []
  nodeSelector: {}
  tolerations: []
  affinity: {}
  priorityClassName: ""
  # On the Deployment.
  annotations: {}
  podAnnotations: {}
  podLabels: {}
  podSecurityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  extraEnv: []
  extraVolumes: []
  extraVolumeMounts: []
  # More NetworkPolicy egress rules, such as to a billing webhook or an identity provider at a private address.
  extraEgress: []

roles:
  ingress: {}
  gateway:
    resources:
      limits: {memory: 1Gi}
  hub:
    # The other roles find hubs through DNS, which may be cached for 30 s. An old hub stays until they know the new.
    minReadySeconds: 35
    resources:
      requests: {cpu: 500m, memory: 256Mi}
      limits: {memory: 1Gi}
  courier: {}
  control:
    autoscaling: {maxReplicas: 4}
  # The one pod of a self-hosted hub.
  server: {}

# The volume of a self-hosted hub, or of the evaluation's Postgres. It outlasts the release.
persistence:
  existingClaim: ""
  storageClass: ""
  size: 10Gi

serviceAccount:
  create: true
  name: ""
  annotations: {}

networkPolicy:
  enabled: true
  # NetworkPolicy peers. An empty list means any address, on the port in question only.
  proxyFrom: []
  metricsFrom: [{namespaceSelector: {}}]
  dns: {to: [], ports: [53]}
  postgres: {to: [], ports: [5432]}
  nats: {to: [], ports: [4222]}
  redis: {to: [], ports: [6379]}
  # Opened if config.telemetry.otlp_endpoint is set.
  collector: {to: [], ports: [4317]}

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor:
    enabled: false
    interval: 30s
    labels: {}
  alerts:
    enabled: false
    labels: {}
    # Names of alerts to leave out.
    disabled: []
  # A ConfigMap for Grafana's sidecar.
  dashboard:
    enabled: false
    labels: {grafana_dashboard: "1"}

# `helm test`.
test:
  # The test takes over the cluster's instance of this name, and leaves it suspended. Nobody can sign up for it.
  instance: helm-test
  plan: unlimited
  # Where to reach the hub. If empty: the router or the self-hosted pod, or else `publicUrl`.
  url: ""
  # For `agenthub conformance`, such as [--resolve, 10.0.0.7].
  args: []
  # For a self-hosted hub whose volume no longer has the owner token: a Secret with `owner-token`.
  ownerTokenSecret: ""
  # AgentHub's image has no shell, so the test borrows this statically linked one.
  shellImage: busybox:1.37-musl

# One Postgres, NATS and Redis beside the cluster, with no replication, backup or TLS.
evaluation:
  enabled: false
  postgresImage: postgres:17-alpine
  natsImage: nats:2.11-alpine
  redisImage: redis:7.2-alpine
  resources:
    requests: {cpu: 50m, memory: 128Mi}
    limits: {memory: 1Gi}
