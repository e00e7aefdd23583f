# docs/operations.md lists the Secrets to make first. Install one release in a namespace.

# These three have no default. Build the image with deploy/Dockerfile.
image: ""
kafka: ""
archive: ""

topicPrefix: precedent
# Further variables for every pod, such as AWS_REGION or PRECEDENT_OIDC_ISSUER. Secret ones go in the accounts' Secrets.
env: {}
imagePullSecrets: []

# Each takes `args` that follow its command, and `annotations` for its service account, as for a cloud role.
components:
  evaluator:
    replicas: 2
    resources:
      requests: {cpu: 500m, memory: 256Mi}
      limits: {memory: 512Mi}
  chainer:
    replicas: 2
    # The memory limit lets one pod take over six partitions that are all at this cap.
    args: [--state-memory, "1024"]
    resources:
      requests: {cpu: "1", memory: 2Gi}
      limits: {memory: 10Gi}
  archiver:
    replicas: 2
    resources:
      requests: {cpu: 250m, memory: 512Mi}
      limits: {memory: 1Gi}
  server:
    replicas: 2
    resources:
      requests: {cpu: 500m, memory: 512Mi}
      limits: {memory: 2Gi}
  notifier:
    # 0 or 1.
    replicas: 0
    resources:
      requests: {cpu: 100m, memory: 256Mi}
      limits: {memory: 512Mi}

network:
  enabled: true
  monitoringNamespace: monitoring
  # For every pod. Add the port of a token endpoint or a schema registry, if you use one.
  kafkaPorts: [9093]
  # For every pod but the evaluator. The servers reach the OpenID provider on these too.
  bucketPorts: [443]
  # A webhook, and mail.
  notifierPorts: [443, 465, 587]
