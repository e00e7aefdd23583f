apiVersion: v1
kind: Namespace
metadata:
  name: precedent
  labels:
    pod-security.kubernetes.io/enforce: restricted
