apiVersion: v1
kind: Service
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "trimline.labels" . | nindent 4 }}
spec:
  selector: {{- include "trimline.labels" . | nindent 4 }}
  ports:
    - {name: http, port: 8080, targetPort: http}
