apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "trimline.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "trimline.labels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "trimline.labels" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: trimline
          image: {{ required "Set image to the image that you built and pushed." .Values.image | quote }}
          args: [--config, /etc/trimline/config.yaml, --workers, {{ .Values.workers | quote }}]
          ports:
            - {name: http, containerPort: 8080}
          env:
            {{- range $name, $value := .Values.env }}
            - {name: {{ quote $name }}, value: {{ quote $value }}}
            {{- end }}
          envFrom:
            {{- range .Values.secrets }}
            - secretRef: {name: {{ quote . }}}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          lifecycle:
            preStop:  # SIGTERM closes the port, so the Service must drop the pod first
              exec: {command: [sleep, "5"]}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/trimline, readOnly: true}  # a file mounted alone is never updated
            - {name: policies, mountPath: /etc/trimline/policies, readOnly: true}
            - {name: state, mountPath: /var/lib/trimline}
            - {name: tmp, mountPath: /tmp}
      volumes:
        - {name: config, configMap: {name: {{ .Release.Name | quote }}}}
        - name: policies
          projected:
            sources:
              - configMap: {name: {{ printf "%s-policies" .Release.Name | quote }}}
              {{- range $name, $configMap := .Values.policyConfigMaps }}
              {{- $file := printf "%s.yaml" $name | quote }}
              - configMap:  # it can supply its own file only, and a missing one stops no pod
                  name: {{ quote $configMap }}
                  optional: true
                  items: [{key: {{ $file }}, path: {{ $file }}}]
              {{- end }}
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
