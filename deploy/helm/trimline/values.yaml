image: ""  # required: the image that you built and pushed, with its tag
imagePullSecrets: []
replicas: 2
workers: 1  # each uses one core

# The text of Trimline's file. Write keys as ${NAME}.
config: |
  upstream: https://api.openai.com/v1

secrets: []  # names of existing Secrets, whose entries become environment variables
env: {}  # plain variables, such as OTEL_EXPORTER_OTLP_ENDPOINT

terminationGracePeriodSeconds: 45  # at least 10 above limits.shutdown_grace
resources:
  requests: {cpu: 250m, memory: 512Mi}
