image: ""  # required: the image that you built and pushed, with its tag
imagePullSecrets: []
replicas: 2
workers: 1  # each uses one core

# The text of Trimline's file. Write keys as ${NAME}.
config: |
  upstream: https://api.openai.com/v1

# Policy files, for "policies_dir: policies" in that file. Both maps go by the policy's name.
policies: {}  # the text of each file
policyConfigMaps: {}  # an existing ConfigMap that a team owns, with the key NAME.yaml

secrets: []  # names of existing Secrets, whose entries become environment variables
env: {}  # plain variables, such as OTEL_EXPORTER_OTLP_ENDPOINT

terminationGracePeriodSeconds: 45  # at least 10 above limits.shutdown_grace
resources:
  requests: {cpu: 250m, memory: 512Mi}
