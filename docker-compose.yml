# A stack for trying precedent: one broker, no TLS, dummy keys, ports on loopback.
# Validated with `docker-compose config` and never run; see docs/kafka.md.
name: precedent

x-precedent: &precedent
  build:
    context: .
    dockerfile: deploy/Dockerfile
  environment:
    PRECEDENT_KAFKA: kafka:9092
    PRECEDENT_ARCHIVE: s3://precedent/archive
    AWS_ENDPOINT: http://s3:8333
    AWS_REGION: us-east-1
    AWS_ACCESS_KEY_ID: test
    AWS_SECRET_ACCESS_KEY: testsecret
  # Shared, so that the archiver and the commands sign with one key.
  volumes: ["keys:/data"]
  depends_on:
    topics: {condition: service_completed_successfully}
    s3: {condition: service_healthy}
  restart: unless-stopped

services:
  kafka:
    image: apache/kafka:4.2.1
    ports: ["127.0.0.1:19092:19092"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INSIDE://:9092,CONTROLLER://:9093,HOST://:19092
      KAFKA_ADVERTISED_LISTENERS: INSIDE://kafka:9092,HOST://127.0.0.1:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INSIDE:PLAINTEXT,CONTROLLER:PLAINTEXT,HOST:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INSIDE
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@kafka:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      # One node cannot hold the three replicas that the internal topics ask for.
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
    volumes: ["kafka:/var/lib/kafka/data"]
    healthcheck:
      test: [CMD, /opt/kafka/bin/kafka-broker-api-versions.sh, --bootstrap-server, "127.0.0.1:9092"]
      interval: 10s
      timeout: 15s
      retries: 12

  s3:
    image: chrislusf/seaweedfs:4.18
    command:
      - server
      - -dir=/data
      - -ip=s3
      - -ip.bind=0.0.0.0
      - -master.peers=none
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=100
      - -s3
      - -s3.port=8333
      - -s3.config=/etc/s3.json
    ports: ["127.0.0.1:19094:8333"]
    configs:
      - {source: s3, target: /etc/s3.json}
    volumes: ["s3:/data"]
    healthcheck:
      # Storing an object makes the bucket, and shows that the volume server is ready too.
      test:
        - CMD-SHELL
        - >-
          curl -fsS --aws-sigv4 aws:amz:us-east-1:s3 --user test:testsecret
          -H 'x-amz-content-sha256: UNSIGNED-PAYLOAD' -X PUT -d ready http://127.0.0.1:8333/precedent/ready
      interval: 10s
      timeout: 10s
      retries: 12

  topics:
    <<: *precedent
    command: [topics, create]
    depends_on:
      kafka: {condition: service_healthy}
    restart: "no"

  evaluator:
    <<: *precedent
    command: [run, evaluator]

  chainer:
    <<: *precedent
    command: [run, chainer]

  archiver:
    <<: *precedent
    command: [run, archiver]

  # For commands: docker compose run --rm cli audit verify
  cli:
    <<: *precedent
    profiles: [cli]
    restart: "no"

configs:
  s3:
    content: |
      {"identities": [{"name": "local", "actions": ["Admin", "Read", "Write", "List", "Tagging"],
        "credentials": [{"accessKey": "test", "secretKey": "testsecret"}]}]}

volumes:
  kafka:
  keys:
  s3:
