# The image that `make image` has pushed. Required.
image: ""
imagePullPolicy: IfNotPresent
# Names of Secrets.
imagePullSecrets: []

# Your GitLab's address. The default config needs it.
gitlabUrl: ""

# A Secret whose key runner-token holds the runner's token, as for upstream's chart. Required.
# The manager sees it as $CI_SERVER_TOKEN.
tokenSecret: ""

# A Secret whose key <host>.crt holds the CA of a GitLab that the public ones do not cover.
certsSecret: ""

# The whole config.toml, as a Helm template. The chart grants what its features need, and a change
# reaches the running manager without a restart.
config: |
  concurrent = 10

  [[runners]]
    name = "{{ .Release.Name }}"
    url = "{{ required "set gitlabUrl" .Values.gitlabUrl }}"
    token = "$CI_SERVER_TOKEN"
    executor = "kubernetes"
    request_concurrency = 4

    [runners.kubernetes]
      namespace = "{{ .Release.Namespace }}"
      image = "alpine:3.22"
      helper_image = "{{ .Values.image }}"
      image_pull_secrets = {{ toJson .Values.imagePullSecrets }}
      # A job may wait for a new node.
      poll_timeout = 600

rbac:
  create: true
  # false makes no ClusterRole. docs/permissions.md says what then stops working.
  clusterRole: true
  # More namespaces in which jobs run, for namespace_overwrite_allowed.
  jobNamespaces: []

serviceAccount:
  annotations: {}

replicas: 1

# How long a manager that is being replaced may take to finish its jobs. Its successor takes over the rest.
terminationGracePeriodSeconds: 3600

resources:
  requests: {cpu: 100m, memory: 128Mi}

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 100
  runAsGroup: 65533
  seccompProfile: {type: RuntimeDefault}

securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}

monitoring:
  # These two need the Prometheus Operator.
  podMonitor: false
  rules: false
  # A ConfigMap for Grafana's dashboard sidecar.
  dashboard: false
  # The labels by which your Prometheus selects monitors and rules.
  labels: {}

# These go into the manager's pod as they are.
podLabels: {}
podAnnotations: {}
env: []
envFrom: []
volumes: []
volumeMounts: []
nodeSelector: {}
tolerations: []
affinity: {}
priorityClassName: ""
