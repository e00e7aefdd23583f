# precedent on Kubernetes, with Kafka and the bucket elsewhere. Checked against the schemas and never run on a
# cluster. docs/operations.md lists the Secrets to make first.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: precedent
labels:
  - pairs: {app.kubernetes.io/name: precedent}
    includeSelectors: true
resources:
  - namespace.yaml
  - evaluator.yaml
  - chainer.yaml
  - archiver.yaml
  - server.yaml
  - network.yaml
  # - notifier.yaml
patches:
  - path: pod.yaml
    target: {kind: Deployment|StatefulSet}
# Build it with deploy/Dockerfile, and name your registry here.
images:
  - {name: precedent, newName: registry.corp.example/precedent, newTag: 0.1.0}
configMapGenerator:
  - name: precedent
    literals:
      - PRECEDENT_KAFKA=kafka.corp.example:9093
      - PRECEDENT_TOPIC_PREFIX=precedent
      - PRECEDENT_ARCHIVE=s3://audit/precedent
      - AWS_REGION=us-east-1
      - PRECEDENT_NO_STAND_IN=true
      - PRECEDENT_DATA=/data
      - PRECEDENT_METRICS_LISTEN=0.0.0.0:9464
