{{/* The pod of one component. It takes the chart's `root`, and the component's `name` and `values`. */}}
{{- define "precedent.pod" -}}
{{- $command := list "run" .name }}
{{- if eq .name "server" }}
{{- $command = list "serve" "--listen=0.0.0.0:7878" "--tls-cert=/tls/tls.crt" "--tls-key=/tls/tls.key" }}
{{- end -}}
metadata:
  labels: {{ include "precedent.labels" .name }}
  annotations:
    prometheus.io/scrape: "true"
    prometheus.io/port: "9464"
    # A change of the settings restarts the pods.
    checksum/settings: {{ include "precedent.settings" .root | sha256sum | quote }}
spec:
  serviceAccountName: {{ .name }}
  automountServiceAccountToken: false
  imagePullSecrets: {{ toJson .root.Values.imagePullSecrets }}
  # A Service's variables would be named PRECEDENT_*, as the settings are.
  enableServiceLinks: false
  # The archiver writes what it holds before it stops.
  terminationGracePeriodSeconds: 60
  securityContext:
    runAsNonRoot: true
    runAsUser: 10001
    runAsGroup: 10001
    fsGroup: 10001
    fsGroupChangePolicy: OnRootMismatch
    seccompProfile: {type: RuntimeDefault}
  topologySpreadConstraints:
    - topologyKey: kubernetes.io/hostname
      maxSkew: 1
      whenUnsatisfiable: ScheduleAnyway
      labelSelector:
        matchLabels: {{ include "precedent.labels" .name }}
  containers:
    - name: precedent
      image: {{ required "set image to your build of deploy/Dockerfile" .root.Values.image | quote }}
      args: {{ concat $command (default list .values.args) | toStrings | toJson }}
      envFrom:
        - configMapRef: {name: precedent}
        - secretRef: {name: {{ .name }}-account}
      resources: {{ toJson .values.resources }}
      ports:
        - {name: metrics, containerPort: 9464}
        {{- if eq .name "server" }}
        - {name: https, containerPort: 7878}
      # Requests still arrive for a moment after a pod is taken out of the Service.
      lifecycle:
        preStop:
          sleep: {seconds: 5}
        {{- end }}
      startupProbe:
        httpGet: {path: /healthz, port: metrics}
        periodSeconds: 2
        failureThreshold: 30
      # It stays healthy while Kafka is down, so an outage restarts nothing.
      livenessProbe:
        httpGet: {path: /healthz, port: metrics}
        periodSeconds: 10
        timeoutSeconds: 5
      readinessProbe:
        httpGet: {path: /readyz, port: metrics}
        periodSeconds: 5
        timeoutSeconds: 3
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: tmp, mountPath: /tmp}
        {{- if eq .name "archiver" }}
        - {name: keys, mountPath: /data/keys}
        - {name: signing-key, mountPath: /data/keys/checkpoint.key, subPath: checkpoint.key, readOnly: true}
        {{- else if eq .name "notifier" }}
        - {name: progress, mountPath: /data}
        {{- else if eq .name "server" }}
        - {name: tokens, mountPath: /data, readOnly: true}
        - {name: tls, mountPath: /tls, readOnly: true}
        {{- end }}
  volumes:
    - name: tmp
      emptyDir: {sizeLimit: 1Gi}
    {{- if eq .name "archiver" }}
    - name: signing-key
      secret: {secretName: signing-key, defaultMode: 0440}
    {{- else if eq .name "server" }}
    - name: tokens
      secret:
        secretName: server-tokens
        defaultMode: 0440
        items:
          - {key: tokens.json, path: tokens.json}
          - {key: trusted.pub, path: keys/retired.pub}
    - name: tls
      secret: {secretName: server-tls, defaultMode: 0440}
    {{- end }}
{{- end }}
