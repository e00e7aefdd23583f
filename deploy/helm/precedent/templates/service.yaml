apiVersion: v1
kind: Service
metadata:
  name: server
spec:
  selector: {{ include "precedent.labels" "server" }}
  ports:
    - {name: https, port: 443, targetPort: https}
  # A range replay is a job of the server that started it.
  sessionAffinity: ClientIP
