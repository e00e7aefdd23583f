{{/* The labels of one component's pods. It takes the component's name. */}}
{{- define "precedent.labels" -}}
{app.kubernetes.io/name: precedent, app.kubernetes.io/component: {{ . }}}
{{- end }}

{{/* The variables of every pod. */}}
{{- define "precedent.settings" -}}
PRECEDENT_KAFKA: {{ required "set kafka to the brokers" .Values.kafka | quote }}
PRECEDENT_ARCHIVE: {{ required "set archive to the bucket's URL" .Values.archive | quote }}
PRECEDENT_TOPIC_PREFIX: {{ quote .Values.topicPrefix }}
PRECEDENT_NO_STAND_IN: "true"
PRECEDENT_DATA: /data
PRECEDENT_METRICS_LISTEN: 0.0.0.0:9464
{{- range $name, $value := .Values.env }}
{{ $name }}: {{ quote $value }}
{{- end }}
{{- end }}

{{/* A list of ports, for a network policy. */}}
{{- define "precedent.ports" -}}
[{{ range . }}{port: {{ . }}}, {{ end }}]
{{- end }}
