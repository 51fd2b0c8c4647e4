{{- include "trimline.requireStore" . -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "trimline.labels" . | nindent 4 }}
data:
  config.yaml: {{ .Values.config | quote }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ printf "%s-policies" .Release.Name | quote }}
  labels: {{- include "trimline.labels" . | nindent 4 }}
data:
  {{- range $name, $text := .Values.policies }}
  {{ printf "%s.yaml" $name | quote }}: {{ kindIs "string" $text | ternary $text (toYaml $text) | quote }}
  {{- else }} {}
  {{- end }}
