# A whole pool on one Linux host, with Prometheus and Grafana. See docs/deploying.md.
name: slotpool

# On the host's network, so that runners reach a model server on localhost, and clients the node.
x-service: &service
  network_mode: host
  restart: unless-stopped
  logging: { driver: local }

x-environment: &environment
  SLOTPOOL_API_KEY: ${SLOTPOOL_API_KEY:?make one with openssl rand -hex 32}
  SLOTPOOL_SCHEDULER: http://127.0.0.1:8000

x-redis: &redis
  SLOTPOOL_REDIS: redis://:${REDIS_PASSWORD:?make one with openssl rand -hex 32}@127.0.0.1:6380

x-daemon: &daemon
  <<: *service
  image: ${SLOTPOOL_IMAGE:-slotpool}
  pull_policy: never
  init: true
  # Past --drain-timeout.
  stop_grace_period: 31m

services:
  redis:
    <<: *service
    image: ${REDIS_IMAGE:-redis:7}
    user: "999:999"
    # The password goes in on standard input, since other users can read a command line.
    command:
      - sh
      - -c
      - |
        exec redis-server - --bind 127.0.0.1 --port 6380 --dir /data --appendonly yes <<END
        requirepass $$REDISCLI_AUTH
        END
    environment:
      REDISCLI_AUTH: ${REDIS_PASSWORD:?make one with openssl rand -hex 32}
    volumes: [redis:/data]
    healthcheck:
      test: redis-cli -p 6380 ping | grep -q PONG
      interval: 3s
      retries: 100

  scheduler:
    <<: *daemon
    command: scheduler --listen 0.0.0.0:8000
    environment:
      <<: [*environment, *redis]
    volumes: [store:/data]
    depends_on:
      redis: { condition: service_healthy }
    healthcheck:
      test:
        [CMD, node, -e, "fetch('http://127.0.0.1:8000/health').then((r) => process.exit(+!r.ok))"]
      interval: 5s
      start_period: 60s

  node:
    <<: *daemon
    command: node --listen ${SLOTPOOL_HOST:-127.0.0.1}:8001
    environment: *environment
    # It enters sandboxes' network namespaces, and finds the engine among the host's processes.
    user: root
    cap_add: [SYS_ADMIN, NET_ADMIN, SYS_PTRACE]
    security_opt: ["apparmor:unconfined", "label:disable"]
    pid: host
    uts: host
    volumes:
      - node:/data
      - ${DOCKER_SOCKET:-/var/run/docker.sock}:/var/run/docker.sock
      - ${DOCKER_ROOT:-/var/lib/docker}:${DOCKER_ROOT:-/var/lib/docker}:ro
    depends_on:
      scheduler: { condition: service_healthy }

  runner:
    <<: *daemon
    command: runner
    environment:
      <<: [*environment, *redis]
    deploy: { replicas: 2 }
    depends_on:
      scheduler: { condition: service_healthy }

  prometheus:
    <<: *service
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
      - --web.user-assets=/docs
    secrets: [slotpool_key]
    volumes: [./prometheus:/etc/prometheus:ro, ../docs:/docs:ro, prometheus:/prometheus]

  grafana:
    <<: *service
    image: grafana/grafana:12.1.0
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?make one with openssl rand -hex 32}
    volumes:
      - ./grafana/provisioning:/etc/grafana/provisioning:ro
      - ./grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana

secrets:
  slotpool_key: { environment: SLOTPOOL_API_KEY }

volumes: { redis: {}, store: {}, node: {}, prometheus: {}, grafana: {} }
