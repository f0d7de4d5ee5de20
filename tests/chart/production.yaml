# The least that the default profile needs.
publicUrl: https://hub.example.com
postgres: {existingSecret: postgres}
nats: {urls: ["nats://nats.example.com:4222"], existingSecret: nats}
redis: {existingSecret: redis}
