{{- define "runner.selector" -}}
app.kubernetes.io/name: gitlab-runner
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "runner.labels" -}}
{{ include "runner.selector" . }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* The metadata of an object that is named after the release. */}}
{{- define "runner.metadata" -}}
name: {{ .Release.Name | quote }}
namespace: {{ .Release.Namespace | quote }}
labels:
  {{- include "runner.labels" . | nindent 2 }}
{{- end }}

{{/* Which features of permissions.yaml a [runners.kubernetes] table turns on. */}}
{{- define "runner.features" -}}
{{- $pool := .autoscaler | default dict -}}
{{- $defaultClass := "gitlab-runner-idle-capacity" -}}
every job: true
print_pod_warning_events: {{ dig "print_pod_warning_events" true . }}
running_pod_annotations: {{ not (empty .running_pod_annotations) }}
running_manager_annotations: {{ not (empty .running_manager_annotations) }}
pod_disruption_budget: {{ not (empty .pod_disruption_budget) }}
namespace_per_job: {{ not (empty .namespace_per_job) }}
namespace_overwrite_allowed: {{ not (empty .namespace_overwrite_allowed) }}
resource_availability_check_max_attempts: {{ not (empty .resource_availability_check_max_attempts) }}
autoscaler: {{ not (empty $pool.policy) }}
autoscaler, with the default priority class: {{ and (not (empty $pool.policy)) (eq ($pool.pause_pod_priority_class_name | default $defaultClass) $defaultClass) }}
prepull_images or prepull_recent: {{ and (not (empty $pool.policy)) (not (empty (or $pool.prepull_images $pool.prepull_recent))) }}
reaper: {{ hasKey . "reaper" }}
{{- end }}

{{/* The rules that the config needs, by namespace; "*" stands for the whole cluster. */}}
{{- define "runner.rules" -}}
{{- $config := tpl .Values.config . | fromToml }}
{{- with $config.Error }}{{ fail (print "config: " .) }}{{ end }}
{{- $rules := dict }}
{{- range $config.runners }}
  {{- $kubernetes := .kubernetes | default dict }}
  {{- $features := include "runner.features" $kubernetes | fromYaml }}
  {{- $own := $kubernetes.namespace | default "default" }}
  {{- $jobs := ternary (list "*") (append $.Values.rbac.jobNamespaces $own) $features.namespace_per_job }}
  {{- $scopes := dict "jobs" $jobs "namespace" (list $own) "manager" (list $.Release.Namespace) "cluster" (list "*") }}
  {{- range $permission := $.Files.Get "permissions.yaml" | fromYamlArray }}
    {{- if get $features .feature }}
      {{- range get $scopes .scope }}
        {{- $_ := append (get $rules . | default list) $permission.rule | uniq | set $rules . }}
      {{- end }}
    {{- end }}
  {{- end }}
{{- end }}
{{- toYaml $rules }}
{{- end }}
