# One self-hosted hub, with TLS. See docs/self-hosting.md.
#
#   echo DOMAIN=hub.example.com >.env
#   docker compose up --detach --build

name: agenthub

services:
  proxy:
    extends: { file: ../common.yaml, service: proxy }
    environment:
      UPSTREAM: hub:7420

  hub:
    extends: { file: ../common.yaml, service: agenthub }
    command: [serve, --listen, "0.0.0.0:7420", --data, /var/lib/agenthub]
    environment:
      AGENTHUB__SERVER__PUBLIC_URL: https://${DOMAIN}
    volumes:
      - data:/var/lib/agenthub

volumes:
  certificates:
  data:
