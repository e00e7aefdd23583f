apiVersion: apps/v1
kind: Deployment
metadata:
  name: server
spec:
  replicas: 2
  selector:
    matchLabels: {app.kubernetes.io/component: server}
  template:
    metadata:
      labels: {app.kubernetes.io/component: server}
    spec:
      containers:
        - name: precedent
          args: [serve, "--listen=0.0.0.0:7878", --tls-cert=/tls/tls.crt, --tls-key=/tls/tls.key]
          envFrom:
            - configMapRef: {name: precedent}
            - secretRef: {name: server-account}
          resources:
            requests: {cpu: 500m, memory: 512Mi}
            limits: {memory: 2Gi}
          ports:
            - {name: https, containerPort: 7878}
          # Requests still arrive for a moment after a pod is taken out of the Service.
          lifecycle:
            preStop:
              sleep: {seconds: 5}
          volumeMounts:
            # The whole folder and no subPath, so that a revoked token reaches running pods.
            - {name: tokens, mountPath: /data, readOnly: true}
            - {name: tls, mountPath: /tls, readOnly: true}
      volumes:
        - name: tokens
          secret:
            secretName: server-tokens
            defaultMode: 0440
            items:
              - {key: tokens.json, path: tokens.json}
              - {key: trusted.pub, path: keys/retired.pub}
        - name: tls
          secret: {secretName: server-tls, defaultMode: 0440}
---
apiVersion: v1
kind: Service
metadata:
  name: server
spec:
  selector: {app.kubernetes.io/component: server}
  ports:
    - {name: https, port: 443, targetPort: https}
  # A range replay is a job of the server that started it.
  sessionAffinity: ClientIP
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: server
spec:
  maxUnavailable: 1
  # No pod is ready while Kafka is down, which must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {app.kubernetes.io/component: server}
