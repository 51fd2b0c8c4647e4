apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "trimline.labels" . | nindent 4 }}
data:
  config.yaml: {{ .Values.config | quote }}
