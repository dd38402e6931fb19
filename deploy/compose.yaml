# Redis, NATS and two bridges on one host. Redis and NATS have no login, so every port is on loopback.
#   export TTLBRIDGE_ADMIN_TOKEN=$(openssl rand -hex 32)
#   docker compose -f deploy/compose.yaml up --build
name: ttlbridge

x-bridge: &bridge
  build: ..
  restart: unless-stopped
  depends_on: [redis, nats] # the bridge waits for them by itself
  environment:
    TTLBRIDGE_ROUTES: ${TTLBRIDGE_ROUTES:-order:=orders.cancel}
    TTLBRIDGE_QUEUES: ${TTLBRIDGE_QUEUES:-}
    TTLBRIDGE_SCHEDULES: ${TTLBRIDGE_SCHEDULES:-}
    TTLBRIDGE_ADMIN_TOKEN: ${TTLBRIDGE_ADMIN_TOKEN:?set it to a secret, such as the output of openssl rand -hex 32}
    TTLBRIDGE_REDIS_URL: redis://redis:6379/0
    TTLBRIDGE_NATS_URL: nats://nats:4222
  healthcheck: # lets `up --wait` replace one bridge at a time; see docs/deploying.md
    test: [CMD, ttlbridge, ready]
    interval: 2s
    start_period: 60s
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 15s # longer than TTLBRIDGE_SHUTDOWN_TIMEOUT

services:
  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes", --maxmemory-policy, noeviction, --notify-keyspace-events, Exg$$he]
    restart: unless-stopped
    ports: ["127.0.0.1:6379:6379"]
    volumes: ["redis:/data"]

  nats:
    image: nats:2
    command: [--jetstream, --store_dir, /data]
    restart: unless-stopped
    ports: ["127.0.0.1:4222:4222"]
    volumes: ["nats:/data"]

  bridge-1:
    <<: *bridge
    ports: ["127.0.0.1:8722:8722"]

  bridge-2:
    <<: *bridge
    ports: ["127.0.0.1:8723:8722"]

volumes:
  redis:
  nats:
