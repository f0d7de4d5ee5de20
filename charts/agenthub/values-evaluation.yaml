# A whole cluster from one `helm install`, reached with `kubectl port-forward`. Not for customers' data.
publicUrl: http://localhost:7420

evaluation:
  enabled: true

routing:
  ingress: {enabled: false}
  router: {enabled: true, replicas: 1}

defaults:
  replicas: 1
  autoscaling: {enabled: false}
  disruptionBudget: {enabled: false}
  resources:
    requests: {cpu: 50m, memory: 64Mi}

roles:
  hub:
    minReadySeconds: 0
    resources:
      requests: {cpu: 100m, memory: 128Mi}

persistence:
  size: 2Gi
