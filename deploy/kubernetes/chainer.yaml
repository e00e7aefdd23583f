# A chainer holds the state of its partitions' tenants in memory. The limit lets one pod take over six partitions that
# are all at the cap of --state-memory.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: chainer
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: chainer}
  template:
    metadata:
      labels: {app.kubernetes.io/component: chainer}
    spec:
      containers:
        - name: precedent
          args: [run, chainer, --state-memory, "1024"]
          envFrom:
            - configMapRef: {name: precedent}
            - secretRef: {name: chainer-account}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 10Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: chainer
spec:
  maxUnavailable: 1
  # No pod is ready while Kafka is down, which must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: chainer}
