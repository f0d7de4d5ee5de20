# What hub/compose.yaml and cluster/compose.yaml both extend.

services:
  confined: &confined
    restart: unless-stopped
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    logging:
      driver: local # The default one never rotates.

  agenthub:
    <<: *confined
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    stop_grace_period: 30s

  proxy:
    <<: *confined
    image: docker.io/library/caddy:2.11
    command: [caddy, run, --config, /etc/caddy/Caddyfile]
    cap_add: [NET_BIND_SERVICE]
    environment:
      DOMAIN: ${DOMAIN:?must be the name of this host, such as hub.example.com}
    # Docker would relay IPv6 callers from an address of its own, and they would share one sign-in limit.
    ports: ["0.0.0.0:80:80", "0.0.0.0:443:443"]
    tmpfs: [/config]
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - certificates:/data
