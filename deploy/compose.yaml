# One server, Postgres and Jaeger, for one machine. docs/operations.md has the commands.
name: turnkeeper

x-image: &image
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  volumes:
    - turnkeeper:/var/lib/turnkeeper

services:
  # A published port is not the container's loopback, so it needs TLS. This makes a certificate once.
  certificate:
    <<: *image
    working_dir: /var/lib/turnkeeper
    entrypoint: [sh, -ec]
    command:
      - >-
        test -f tls.crt ||
        openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 825
        -subj /CN=turnkeeper -addext subjectAltName=DNS:localhost,DNS:turnkeeper,IP:127.0.0.1
        -keyout tls.key -out tls.crt

  turnkeeper:
    <<: *image
    restart: unless-stopped
    stop_grace_period: 20s
    cap_drop: [ALL]
    environment:
      TURNKEEPER_DATABASE_URL: postgresql://turnkeeper@postgres/turnkeeper
      PGPASSWORD: ${POSTGRES_PASSWORD:?Put a POSTGRES_PASSWORD in deploy/.env}
      TURNKEEPER_SERVE_TLS_CERT: /var/lib/turnkeeper/tls.crt
      TURNKEEPER_SERVE_TLS_KEY: /var/lib/turnkeeper/tls.key
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://jaeger:4318
      TURNKEEPER_TRACE_URL: http://localhost:16686/trace/{trace_id}
    ports:
      - 127.0.0.1:7411:7411
    depends_on:
      certificate:
        condition: service_completed_successfully
      postgres:
        condition: service_healthy

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: turnkeeper
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?Put a POSTGRES_PASSWORD in deploy/.env}
    volumes:
      - postgres:/var/lib/postgresql
    healthcheck:
      # Over TCP: the image's first, temporary server answers on the socket alone.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=turnkeeper]
      interval: 2s
      retries: 30

  # It keeps traces in memory. `turnkeeper replay --otlp` sends them again.
  jaeger:
    image: jaegertracing/jaeger:2.12.0
    restart: unless-stopped
    ports:
      - 127.0.0.1:16686:16686

volumes:
  turnkeeper:
  postgres:
