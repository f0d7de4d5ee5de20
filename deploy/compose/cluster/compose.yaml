# The multi-tenant cluster on one host, with TLS. See docs/operations.md.
#
#   ./init hub.example.com
#   docker compose up --detach --build

name: agenthub-cluster

x-role: &role
  extends: { file: ../common.yaml, service: agenthub }

x-shared: &shared
  AGENTHUB__INTERNAL__CA: /run/secrets/ca.pem
  AGENTHUB__INTERNAL__CERT: /run/secrets/role.pem
  AGENTHUB__INTERNAL__KEY: /run/secrets/role.key
  AGENTHUB__TELEMETRY__PRIVATE_LISTEN: 0.0.0.0:9464

x-edge: &edge
  <<: *shared
  AGENTHUB__INTERNAL__HUBS: '["hub:7421"]'
  AGENTHUB__SERVER__PUBLIC_URL: https://${DOMAIN}
  AGENTHUB__COURIER__ALLOW: ${COURIER_ALLOW:-[]}

x-database: &database
  AGENTHUB__DATABASE__URL: postgres://agenthub:${POSTGRES_PASSWORD:?run ./init first}@postgres:5432/agenthub
  AGENTHUB__DATABASE__MASTER_KEY: ${MASTER_KEY:?run ./init first}
  # Passed on only while .env has it, during a rotation.
  AGENTHUB__DATABASE__OLD_MASTER_KEY:

x-redis: &redis
  AGENTHUB__REDIS__URL: redis://:${REDIS_PASSWORD:?run ./init first}@redis:6379

services:
  proxy:
    extends: { file: ../common.yaml, service: proxy }
    environment:
      UPSTREAM: router:7400

  router:
    extends: { file: ../common.yaml, service: confined }
    image: docker.io/library/haproxy:3.2-alpine
    command: [haproxy, -f, /etc/routes.cfg, -f, /etc/backends.cfg]
    ulimits:
      nofile: 65536 # Two for each connection. haproxy sizes itself by this.
    environment:
      LISTEN: 0.0.0.0:7400
    volumes:
      - ../../local_cluster/haproxy.cfg:/etc/routes.cfg:ro
      - ./backends.cfg:/etc/backends.cfg:ro

  ingress:
    <<: *role
    command: [serve, --roles, ingress, --listen, "0.0.0.0:7420"]
    scale: 2
    environment:
      <<: [*edge, *redis]
    secrets: [ca.pem, { source: ingress.pem, target: role.pem }, { source: ingress.key, target: role.key }]
    networks: [default, edges]

  gateway:
    <<: *role
    command: [serve, --roles, gateway, --listen, "0.0.0.0:7420"]
    scale: 2
    environment:
      <<: [*edge, *redis]
    secrets: [ca.pem, { source: gateway.pem, target: role.pem }, { source: gateway.key, target: role.key }]
    networks: [default, edges]

  courier:
    <<: *role
    command: [serve, --roles, courier]
    environment: *edge
    secrets: [ca.pem, { source: courier.pem, target: role.pem }, { source: courier.key, target: role.key }]
    networks: [default, edges]

  control:
    <<: *role
    command: [serve, --roles, control, --listen, "0.0.0.0:7420"]
    environment:
      <<: [*edge, *database]
      AGENTHUB__PROVIDER__TOKEN: ${PROVIDER_TOKEN:?run ./init first}
    secrets: [ca.pem, { source: control.pem, target: role.pem }, { source: control.key, target: role.key }]
    networks: [default, data]
    depends_on:
      postgres: { condition: service_healthy }

  hub:
    <<: *role
    command: [serve, --roles, hub]
    scale: 2
    environment:
      <<: [*shared, *database, *redis]
      AGENTHUB__INTERNAL__LISTEN: 0.0.0.0:7421
      AGENTHUB__NATS__URLS: '["nats://nats:4222"]'
      AGENTHUB__NATS__USER: agenthub
      AGENTHUB__NATS__PASSWORD: ${NATS_PASSWORD:?run ./init first}
    secrets: [ca.pem, { source: hub.pem, target: role.pem }, { source: hub.key, target: role.key }]
    networks: [edges, data]
    depends_on:
      postgres: { condition: service_healthy }

  postgres:
    extends: { file: ../common.yaml, service: confined }
    image: docker.io/library/postgres:17
    user: postgres
    environment:
      POSTGRES_USER: agenthub
      POSTGRES_DB: agenthub
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD}
    healthcheck:
      # Over TCP, since the server that sets up a new volume answers on the socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, agenthub]
      interval: 3s
      retries: 40
    tmpfs: ["/tmp:mode=1777", "/var/run/postgresql:mode=1777"]
    volumes:
      - postgres:/var/lib/postgresql/data
    networks: [data]

  # NATS and Redis hold nothing that the hubs cannot make again, so they have no volume.
  nats:
    extends: { file: ../common.yaml, service: confined }
    image: docker.io/library/nats:2.11-alpine
    user: nobody
    command: [nats-server, --config, /etc/nats.conf, --jetstream, --store_dir, /var/lib/nats]
    environment:
      NATS_PASSWORD: '"${NATS_PASSWORD}"' # NATS parses the value, and would take a digit for a number's start.
    tmpfs: ["/var/lib/nats:mode=1777"]
    volumes:
      - ./nats.conf:/etc/nats.conf:ro
    networks: [data]

  redis:
    extends: { file: ../common.yaml, service: confined }
    image: docker.io/library/redis:7.2-alpine
    user: redis
    # On standard input, since every user of the host can read a process's arguments.
    command:
      - sh
      - -c
      - |
        exec redis-server - <<CONFIG
        bind 0.0.0.0
        port 6379
        save ""
        requirepass $$REDIS_PASSWORD
        CONFIG
    environment:
      REDIS_PASSWORD: ${REDIS_PASSWORD}
    networks: [edges]

# Only `default` reaches the internet.
networks:
  edges: { internal: true }
  data: { internal: true }

volumes:
  certificates:
  postgres:

secrets:
  ca.pem: { file: tls/ca.pem }
  ingress.pem: { file: tls/ingress.pem }
  ingress.key: { file: tls/ingress.key }
  gateway.pem: { file: tls/gateway.pem }
  gateway.key: { file: tls/gateway.key }
  courier.pem: { file: tls/courier.pem }
  courier.key: { file: tls/courier.key }
  control.pem: { file: tls/control.pem }
  control.key: { file: tls/control.key }
  hub.pem: { file: tls/hub.pem }
  hub.key: { file: tls/hub.key }
