# For upstream's chart, after values.yaml: the warm pool, protection for running jobs and the reaper, with
# the permissions that they need. Helm replaces runners.config and lists whole, so merge in what you have.
metrics:
  enabled: true

runners:
  # Without a name, each manager pod has its own in the metrics.
  name: kubernetes
  config: |
    [[runners]]
      request_concurrency = 4

      [runners.kubernetes]
        namespace = "{{ .Release.Namespace }}"
        image = "alpine:3.22"
        helper_image = "{{ .Values.image.registry }}/{{ .Values.image.image }}:{{ .Values.image.tag }}"
        cpu_request = "100m"
        memory_request = "128Mi"
        # A job may wait for a new node.
        poll_timeout = 600

        [runners.kubernetes.running_pod_annotations]
          "karpenter.sh/do-not-disrupt" = "true"

        [runners.kubernetes.running_manager_annotations]
          "karpenter.sh/do-not-disrupt" = "true"

        [runners.kubernetes.autoscaler]
          # The pool's nodes pull the helper's image, and the five that jobs use most. prepull_images names more.
          prepull_recent = 5

        [[runners.kubernetes.autoscaler.policy]]
          idle_count = 2

        [runners.kubernetes.reaper]

rbac:
  create: true
  rules:
    - {resources: [pods], verbs: [create, delete, get, list, patch, watch]}
    - {resources: [pods/exec], verbs: [create, get]}
    - {resources: [pods/attach], verbs: [create]}
    - {resources: [pods/log], verbs: [get]}
    - {resources: [secrets], verbs: [create, delete, get, list, update]}
    - {resources: [services], verbs: [create]}
    - {resources: [events], verbs: [list]}
    - {apiGroups: [apps], resources: [deployments], verbs: [create, delete, get, list, update]}

# The chart's own Role cannot grant what lies outside the namespace.
extraObjects:
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRole
    metadata:
      name: "gitlab-runner:{{ .Release.Namespace }}:{{ .Release.Name }}"
    rules:
      - {apiGroups: [""], resources: [nodes], verbs: [get]}
      - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], verbs: [create, get]}
  - apiVersion: rbac.authorization.k8s.io/v1
    kind: ClusterRoleBinding
    metadata:
      name: "gitlab-runner:{{ .Release.Namespace }}:{{ .Release.Name }}"
    roleRef:
      apiGroup: rbac.authorization.k8s.io
      kind: ClusterRole
      name: "gitlab-runner:{{ .Release.Namespace }}:{{ .Release.Name }}"
    subjects:
      - kind: ServiceAccount
        name: '{{ include "gitlab-runner.serviceAccountName" . | trimAll `"` }}'
        namespace: "{{ .Release.Namespace }}"
