# On top of production.yaml: what is off by default.
config:
  server: {instance_urls: subdomain}
  courier: {allow: [10.20.0.0/16]}
  telemetry: {otlp_endpoint: "http://collector.example.com:4317", sample_ratio: 0.1}
  provider: {webhook_url: "https://billing.example.com", delete_grace_secs: 2592000}
  console: {oidc_issuer: "https://id.example.com", oidc_client_id: hub, operators: [a@example.com]}
postgres: {caSecret: own}
nats: {login: credentials, existingSecret: own, caSecret: own, clientCertificateSecret: own}
redis: {caSecret: own}
masterKey: {existingSecret: own}
providerToken: {existingSecret: own}
billingWebhookSecret: {existingSecret: own}
oidcClientSecret: {existingSecret: own}
internalTls: {source: cert-manager}
routing:
  ingress: {tlsSecret: own}
  httpRoute: {enabled: true, parentRefs: [{name: public, namespace: gateways}]}
roles:
  gateway:
    autoscaling: {enabled: false}
    disruptionBudget: {maxUnavailable: 25%}
    nodeSelector: {pool: sockets}
    extraEnv: [{name: AGENTHUB_LOG, value: debug}]
  courier:
    extraEgress: [{to: [{ipBlock: {cidr: 10.30.0.1/32}}]}]
networkPolicy:
  proxyFrom: [{namespaceSelector: {matchLabels: {kubernetes.io/metadata.name: gateways}}}]
monitoring:
  serviceMonitor: {enabled: true, labels: {release: prometheus}}
  alerts: {enabled: true, labels: {release: prometheus}}
  dashboard: {enabled: true}
