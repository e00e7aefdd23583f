{{- with .Values.network }}
{{- if .enabled }}
# Nothing comes in but scrapes, and nothing goes out but to DNS and Kafka.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: every-pod
spec:
  podSelector:
    matchLabels: {app.kubernetes.io/name: precedent}
  policyTypes: [Ingress, Egress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: {{ quote .monitoringNamespace }}}
      ports: [{port: metrics}]
  egress:
    - to:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: kube-system}
      ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    - ports: {{ include "precedent.ports" .kafkaPorts }}
---
# The evaluator sees unmasked proposals and needs no bucket.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: bucket
spec:
  podSelector:
    matchExpressions:
      - {key: app.kubernetes.io/component, operator: In, values: [chainer, archiver, server, notifier]}
  policyTypes: [Egress]
  egress:
    - ports: {{ include "precedent.ports" .bucketPorts }}
---
# Label the namespaces of agents, and of your ingress controller, with precedent-client=true.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: clients
spec:
  podSelector:
    matchLabels: {{ include "precedent.labels" "server" }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - namespaceSelector:
            matchLabels: {precedent-client: "true"}
      ports: [{port: https}]
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: notifier
spec:
  podSelector:
    matchLabels: {{ include "precedent.labels" "notifier" }}
  policyTypes: [Egress]
  egress:
    - ports: {{ include "precedent.ports" .notifierPorts }}
{{- end }}
{{- end }}
