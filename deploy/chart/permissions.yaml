# Generated from internal/doctor/permissions.go by `make generate`. DO NOT EDIT.
- feature: every job
  scope: jobs
  rule: {apiGroups: [""], resources: [pods], verbs: [create, get, delete]}
- feature: every job
  scope: jobs
  rule: {apiGroups: [""], resources: [pods/exec], verbs: [create]}
- feature: every job
  scope: jobs
  rule: {apiGroups: [""], resources: [pods/exec], verbs: [get]}
- feature: every job
  scope: jobs
  rule: {apiGroups: [""], resources: [pods/attach], verbs: [create]}
- feature: every job
  scope: jobs
  rule: {apiGroups: [""], resources: [secrets], verbs: [create, get, update, delete]}
- feature: every job
  scope: namespace
  rule: {apiGroups: [""], resources: [secrets], verbs: [create, get, update, delete]}
- feature: every job
  scope: namespace
  rule: {apiGroups: [""], resources: [secrets], verbs: [list]}
- feature: every job
  scope: jobs
  rule: {apiGroups: [""], resources: [pods], verbs: [list, watch]}
- feature: every job
  scope: jobs
  rule: {apiGroups: [""], resources: [pods/log], verbs: [get]}
- feature: every job
  scope: jobs
  rule: {apiGroups: [""], resources: [services], verbs: [create]}
- feature: every job
  scope: cluster
  rule: {apiGroups: [""], resources: [nodes], verbs: [get]}
- feature: print_pod_warning_events
  scope: jobs
  rule: {apiGroups: [""], resources: [events], verbs: [list]}
- feature: running_pod_annotations
  scope: jobs
  rule: {apiGroups: [""], resources: [pods], verbs: [patch]}
- feature: keep_failed_pods_for
  scope: namespace
  rule: {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
- feature: pod_disruption_budget
  scope: jobs
  rule: {apiGroups: ["policy"], resources: [poddisruptionbudgets], verbs: [create]}
- feature: namespace_per_job
  scope: cluster
  rule: {apiGroups: [""], resources: [namespaces], verbs: [create, delete]}
- feature: namespace_overwrite_allowed
  scope: cluster
  rule: {apiGroups: [""], resources: [pods], verbs: [list]}
- feature: resource_availability_check_max_attempts
  scope: jobs
  rule: {apiGroups: [""], resources: [serviceaccounts], verbs: [get]}
- feature: autoscaler
  scope: namespace
  rule: {apiGroups: ["apps"], resources: [deployments], verbs: [create, get, list, update, delete]}
- feature: autoscaler
  scope: namespace
  rule: {apiGroups: [""], resources: [pods], verbs: [create, list]}
- feature: autoscaler
  scope: cluster
  rule: {apiGroups: [""], resources: [nodes], verbs: [get]}
- feature: autoscaler, with the default priority class
  scope: cluster
  rule: {apiGroups: ["scheduling.k8s.io"], resources: [priorityclasses], verbs: [create, get]}
- feature: prepull_images or prepull_recent
  scope: namespace
  rule: {apiGroups: [""], resources: [pods], verbs: [create, list, delete]}
- feature: prepull_images or prepull_recent
  scope: namespace
  rule: {apiGroups: [""], resources: [pods], verbs: [watch]}
- feature: running_manager_annotations
  scope: manager
  rule: {apiGroups: [""], resources: [pods], verbs: [get, patch]}
- feature: reaper
  scope: jobs
  rule: {apiGroups: [""], resources: [pods], verbs: [get, list, delete]}
