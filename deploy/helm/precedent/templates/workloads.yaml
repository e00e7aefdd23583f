{{- if gt (int .Values.components.notifier.replicas) 1 }}
{{- fail "run one notifier at most, or each notification is sent several times" }}
{{- end }}
{{- range $name, $values := .Values.components }}
{{- if not (has $name (list "evaluator" "chainer" "archiver" "server" "notifier")) }}
{{- fail (printf "components.%s is no component; values.yaml lists them" $name) }}
{{- end }}
{{- if int $values.replicas }}
{{- /* An archiver keeps what it has signed on a volume, and a notifier what it has sent. */}}
{{- $hasVolume := has $name (list "archiver" "notifier") }}
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ $name }}
  annotations: {{ toJson (default dict $values.annotations) }}
---
apiVersion: apps/v1
kind: {{ ternary "StatefulSet" "Deployment" $hasVolume }}
metadata:
  name: {{ $name }}
spec:
  replicas: {{ $values.replicas }}
  selector:
    matchLabels: {{ include "precedent.labels" $name }}
  template:
    {{- include "precedent.pod" (dict "root" $ "name" $name "values" $values) | nindent 4 }}
  {{- if $hasVolume }}
  serviceName: {{ $name }}
  podManagementPolicy: Parallel
  volumeClaimTemplates:
    - metadata:
        name: {{ ternary "keys" "progress" (eq $name "archiver") }}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}
spec:
  clusterIP: None
  selector: {{ include "precedent.labels" $name }}
  {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
spec:
  maxUnavailable: 1
  # No pod is ready while Kafka is down, which must not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ include "precedent.labels" $name }}
{{- end }}
{{- end }}
