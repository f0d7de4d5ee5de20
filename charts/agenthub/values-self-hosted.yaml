# One instance in one pod, with SQLite on a volume. To publish it, set `publicUrl` and enable a route.
mode: self-hosted
publicUrl: http://localhost:7420

routing:
  ingress: {enabled: false}

config:
  courier:
    # Your platforms are probably on your own network.
    allow: [10.0.0.0/8, 172.16.0.0/12, 192.168.0.0/16, 100.64.0.0/10, "fc00::/7"]
