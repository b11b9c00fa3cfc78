# damstream on one machine: see docs/deploy.md. Passwords come from .env, and none has a default.
name: damstream

x-server: &server
  restart: unless-stopped
  logging: {driver: local} # rotates, so that logs cannot fill the disk that the state is on

x-redis-password: &redis-password ${REDIS_PASSWORD:?put it in .env, as docs/deploy.md shows}
x-archive-password: &archive-password ${ARCHIVE_PASSWORD:?put it in .env, as docs/deploy.md shows}
x-reader-password: &reader-password ${ARCHIVE_READER_PASSWORD:?put it in .env, as docs/deploy.md shows}

x-check: &check {interval: 10s, timeout: 10s, retries: 6, start_period: 2m}

x-damstream: &damstream
  <<: *server
  build:
    context: .
    dockerfile: deploy/Dockerfile
    args:
      TORCH_INDEX: ${TORCH_INDEX:-}
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]

x-listener: &listener
  DAMSTREAM_KAFKA: kafka:19092
  DAMSTREAM_LISTEN: 0.0.0.0:8080
  DAMSTREAM_ALLOW_HOST: worker-1 worker-2 gateway ${PROXY_HOST:-}
  DAMSTREAM_TOKEN: ${DAMSTREAM_TOKEN:?put it in .env, as docs/deploy.md shows}
  DAMSTREAM_CREDENTIALS: /access/credentials.json

x-worker: &worker
  <<: *damstream
  command: [bash, -O, nullglob, -c, "exec damstream worker /sites/*.toml /demo/*.toml"]
  environment:
    <<: *listener
    DAMSTREAM_REDIS: redis://:${REDIS_PASSWORD:?put it in .env, as docs/deploy.md shows}@redis:6379
    DAMSTREAM_ARCHIVE: postgresql://damstream@postgres:5432/damstream
    PGPASSWORD: *archive-password
    DAMSTREAM_ALERTMANAGER: http://alertmanager:9093
  # The credentials' folder, not their file: a mounted file would not follow a change.
  volumes: ["./deploy/sites:/sites:ro", "./deploy/access:/access:ro", "demo:/demo:ro", "compiled:/var/cache/damstream"]
  stop_grace_period: 1m
  healthcheck: &healthz
    <<: *check
    test: [CMD, python, -c, "import urllib.request as r; r.urlopen('http://127.0.0.1:8080/healthz')"]
  depends_on:
    kafka: {condition: service_healthy}
    redis: {condition: service_healthy}
    postgres: {condition: service_healthy}
    simulate: {condition: service_completed_successfully, required: false}

services:
  kafka:
    <<: *server
    image: apache/kafka:4.1.1
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:19093
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_LISTENERS: INSIDE://0.0.0.0:19092,HOST://0.0.0.0:9092,CONTROLLER://127.0.0.1:19093
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:19092,HOST://127.0.0.1:9092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,HOST:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      # One broker cannot hold the default three replicas, and transactional producers would wait for them for ever.
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_NUM_PARTITIONS: 1
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_LOG_FLUSH_INTERVAL_MESSAGES: 1 # with no replica, only the disk survives a power cut
      KAFKA_LOG_RETENTION_HOURS: 720 # the workers may be down for a month and miss nothing
    ports: ["127.0.0.1:9092:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      <<: *check
      test: [CMD, /opt/kafka/bin/kafka-cluster.sh, cluster-id, --bootstrap-server, "kafka:19092"]
      interval: 30s # each check starts a JVM
      timeout: 30s

  redis:
    <<: *server
    image: redis:7.4.7-alpine
    command: [redis-server, /etc/redis/redis.conf, --requirepass, *redis-password]
    environment:
      REDISCLI_AUTH: *redis-password
    volumes: ["./deploy/redis:/etc/redis:ro", "redis:/data"]
    healthcheck:
      <<: *check
      test: [CMD, redis-cli, -e, -p, "6379", ping]

  postgres:
    <<: *server
    image: postgres:17.7-alpine
    environment:
      POSTGRES_PASSWORD: *archive-password
      # By default it trusts 127.0.0.1, and a rootless engine can make the published port's clients come from there.
      POSTGRES_INITDB_ARGS: --auth-host=scram-sha-256 --data-checksums
      ARCHIVE_PASSWORD: *archive-password
      ARCHIVE_READER_PASSWORD: *reader-password
    ports: ["127.0.0.1:5432:5432"]
    volumes: ["./deploy/postgres:/docker-entrypoint-initdb.d:ro", "postgres:/var/lib/postgresql/data"]
    shm_size: 256m # for parallel queries
    stop_grace_period: 1m
    healthcheck: # over TCP: while the image sets the database up, it listens only on its socket
      <<: *check
      test: [CMD, pg_isready, --dbname, "postgresql://damstream@127.0.0.1:5432/damstream"]

  worker-1:
    <<: *worker
    ports: ["127.0.0.1:8080:8080"]

  worker-2:
    <<: *worker
    ports: ["127.0.0.1:8082:8080"]

  gateway:
    <<: *damstream
    command: [bash, -O, nullglob, -c, "exec damstream gateway /sites/*.toml /demo/*.toml --data /var/lib/damstream"]
    environment: *listener
    ports: ["127.0.0.1:8081:8080"]
    volumes: ["./deploy/sites:/sites:ro", "./deploy/access:/access:ro", "demo:/demo:ro", "gateway:/var/lib/damstream"]
    healthcheck: *healthz
    depends_on: # not on Kafka: it spools while Kafka is away
      simulate: {condition: service_completed_successfully, required: false}

  prometheus:
    <<: *server
    image: prom/prometheus:v3.5.0
    # /metrics needs a token. Prometheus can read one from a file, but not from a variable.
    entrypoint: [sh, -c, 'printf %s "$$TOKEN" > /run/damstream/token && exec prometheus "$$@"', prometheus]
    environment:
      TOKEN: ${PROMETHEUS_TOKEN:-${DAMSTREAM_TOKEN}}
    tmpfs: ["/run/damstream:mode=1777"]
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=400d
      - --storage.tsdb.retention.size=20GB
      - --web.listen-address=0.0.0.0:9090
    ports: ["127.0.0.1:9090:9090"]
    volumes: ["./deploy/prometheus:/etc/prometheus:ro", "prometheus:/prometheus"]
    healthcheck:
      <<: *check
      test: [CMD, wget, -qO-, "http://127.0.0.1:9090/-/ready"]

  alertmanager:
    <<: *server
    image: prom/alertmanager:v0.28.1
    command:
      - --config.file=/etc/alertmanager/alertmanager.yml
      - --storage.path=/alertmanager
      - --web.listen-address=0.0.0.0:9093
      - --cluster.listen-address=
    ports: ["127.0.0.1:9093:9093"]
    volumes: ["./deploy/alertmanager:/etc/alertmanager:ro", "alertmanager:/alertmanager"]
    healthcheck:
      <<: *check
      test: [CMD, wget, -qO-, "http://127.0.0.1:9093/-/ready"]

  grafana:
    <<: *server
    image: grafana/grafana:12.3.1
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?put it in .env, as docs/deploy.md shows}
      ARCHIVE_READER_PASSWORD: *reader-password
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/dam.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
    ports: ["127.0.0.1:3000:3000"]
    volumes:
      - ./deploy/grafana/datasource.yml:/etc/grafana/provisioning/datasources/damstream.yml:ro
      - ./deploy/grafana/provider.yml:/etc/grafana/provisioning/dashboards/damstream.yml:ro
      - ./deploy/grafana/dashboards:/etc/grafana/dashboards:ro
      - grafana:/var/lib/grafana
    healthcheck:
      <<: *check
      test: [CMD, wget, -qO-, "http://127.0.0.1:3000/api/health"]

  simulate:
    <<: *damstream
    profiles: [demo]
    restart: "no"
    command: [damstream, simulate, --points, "30", --years, "4", --seed, "1", --fault, all, --out, /demo]
    volumes: ["demo:/demo"]

  feed:
    <<: *damstream
    profiles: [demo]
    restart: "no"
    command: [bash, /feed.sh, /demo]
    environment:
      DAMSTREAM_KAFKA: kafka:19092
    volumes: ["./deploy/feed.sh:/feed.sh:ro", "demo:/demo:ro"]
    depends_on:
      worker-1: {condition: service_healthy}

volumes:
  kafka:
  redis:
  postgres:
  gateway:
  prometheus:
  alertmanager:
  grafana:
  compiled:
  demo:
