apiVersion: apps/v1
kind: Deployment
metadata:
  name: evaluator
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: evaluator}
  template:
    metadata:
      labels: {app.kubernetes.io/component: evaluator}
    spec:
      containers:
        - name: precedent
          args: [run, evaluator]
          envFrom:
            - configMapRef: {name: precedent}
            - secretRef: {name: evaluator-account}
          resources:
            requests: {cpu: 500m, memory: 256Mi}
            limits: {memory: 512Mi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: evaluator
spec:
  maxUnavailable: 1
  # No pod is ready while Kafka is down, which must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: evaluator}
