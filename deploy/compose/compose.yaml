# sparsed and a Prometheus that watches it, both reachable from this host only. The server runs on
# the CPU unless gpu.yaml is given too.
name: sparsed

services:
  sparsed:
    build: ../..
    image: sparsed
    command: [--insecure, --log-format=json]
    ports: ["127.0.0.1:7770:7770"]
    volumes:
      - data:/var/lib/sparsed
      - sockets:/run/sparsed
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    # The server exits after a fatal GPU error, and on SIGTERM gives running work 20 seconds.
    restart: unless-stopped
    stop_grace_period: 30s

  prometheus:
    image: docker.io/prom/prometheus:v3.5.0
    ports: ["127.0.0.1:9090:9090"]
    volumes:
      - ./prometheus.yaml:/etc/prometheus/prometheus.yml:ro
      - ../helm/monitoring/alerts.yaml:/etc/prometheus/alerts.yaml:ro
      - metrics:/prometheus
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]
    restart: unless-stopped

volumes:
  data:
  sockets:
  metrics:
