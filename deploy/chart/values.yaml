# The image that `make image` has pushed. Required.
image: ""
imagePullPolicy: IfNotPresent
# Names of Secrets.
imagePullSecrets: []

# Your GitLab's address. The default config needs it.
gitlabUrl: ""

# A Secret whose key runner-token holds the runner's token, as for upstream's chart. The config names
# it as $CI_SERVER_TOKEN. This or tokens is required.
tokenSecret: ""

# More tokens, by the variable that names each in the config. The default config has an entry for each.
#   ARM_TOKEN: {secret: arm-runner, key: runner-token}
tokens: {}

# A Secret whose key <host>.crt holds the CA of a GitLab that the public ones do not cover.
certsSecret: ""

# The whole config.toml, as a Helm template. The chart grants what its features need, and a change
# reaches the running manager without a restart.
config: |
  concurrent = 10
  {{- range $variable, $_ := include "runner.tokens" . | fromYaml }}

  [[runners]]
    name = "{{ $.Release.Name }}{{ if ne $variable "CI_SERVER_TOKEN" }}-{{ lower $variable }}{{ end }}"
    url = "{{ required "set gitlabUrl" $.Values.gitlabUrl }}"
    token = "${{ $variable }}"
    executor = "kubernetes"
    request_concurrency = 4

    [runners.kubernetes]
      namespace = "{{ $.Release.Namespace }}"
      image = "alpine:3.22"
      helper_image = "{{ $.Values.image }}"
      image_pull_secrets = {{ toJson $.Values.imagePullSecrets }}
      # A job may wait for a new node.
      poll_timeout = 600
  {{- end }}

# Before an upgrade, a Job lints the new config with the new image. A fault fails the upgrade.
checkConfig: true

# Whether a pool outside the release's namespace gets an empty Secret there as its owner, so that it goes
# with the release. null follows rbac.create, which needs rights in that namespace too.
poolOwner: null

# For every object of the chart, and the manager's pod. Jobs and pause pods get theirs from the config.
commonLabels: {}
commonAnnotations: {}

rbac:
  create: true
  # false makes no ClusterRole. docs/reference/permissions.md says what then stops working.
  clusterRole: true
  # More namespaces in which jobs run, for namespace_overwrite_allowed.
  jobNamespaces: []

serviceAccount:
  # false uses the existing account in name. rbac.create still binds the roles to it.
  create: true
  # The default is the release's name.
  name: ""
  annotations: {}

replicas: 1

# GitLab's web terminal. The chart adds [session_server] to the config, and a Service. It needs replicas: 1.
sessionServer:
  enabled: false
  # The host and port at which GitLab reaches the Service. Required.
  advertiseAddress: ""
  # For how many seconds a job whose stages have ended waits for a connected terminal.
  timeout: 1800
  service:
    type: ClusterIP
    port: 8093
    annotations: {}
    loadBalancerSourceRanges: []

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
# A constraint with no labelSelector gets the one that picks this release's managers.
topologySpreadConstraints: []
