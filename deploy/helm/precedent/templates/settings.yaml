apiVersion: v1
kind: ConfigMap
metadata:
  name: precedent
data:
  {{- include "precedent.settings" . | nindent 2 }}
