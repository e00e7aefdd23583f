# Each archiver keeps what it has signed on a volume, and refuses to sign a chain that contradicts it.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: archiver
spec:
  replicas: 2
  serviceName: archiver
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app.kubernetes.io/component: archiver}
  template:
    metadata:
      labels: {app.kubernetes.io/component: archiver}
    spec:
      containers:
        - name: precedent
          args: [run, archiver]
          envFrom:
            - configMapRef: {name: precedent}
            - secretRef: {name: archiver-account}
          resources:
            requests: {cpu: 250m, memory: 512Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: keys, mountPath: /data/keys}
            - {name: signing-key, mountPath: /data/keys/checkpoint.key, subPath: checkpoint.key, readOnly: true}
      volumes:
        - name: signing-key
          secret: {secretName: signing-key, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: keys
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: archiver
spec:
  clusterIP: None
  selector: {app.kubernetes.io/component: archiver}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: archiver
spec:
  maxUnavailable: 1
  # No pod is ready while Kafka is down, which must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: archiver}
