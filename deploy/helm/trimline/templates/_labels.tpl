{{- define "trimline.labels" -}}
app.kubernetes.io/name: trimline
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}
