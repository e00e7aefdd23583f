# One at most. Its volume holds what it has sent; without that it starts from the beginning of the trail.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: notifier
spec:
  replicas: 1
  selector:
    matchLabels: {app.kubernetes.io/component: notifier}
  template:
    metadata:
      labels: {app.kubernetes.io/component: notifier}
    spec:
      containers:
        - name: precedent
          args: [run, notifier]
          envFrom:
            - configMapRef: {name: precedent}
            - secretRef: {name: notifier-account}
          resources:
            requests: {cpu: 100m, memory: 256Mi}
            limits: {memory: 512Mi}
          volumeMounts:
            - {name: progress, mountPath: /data}
  serviceName: notifier
  volumeClaimTemplates:
    - metadata:
        name: progress
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
# The bucket and a webhook, then mail.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: notifier
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/component: notifier}
  policyTypes: [Egress]
  egress:
    - ports: [{port: 443}, {port: 465}, {port: 587}]
