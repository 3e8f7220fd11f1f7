{{- define "runner.selector" -}}
app.kubernetes.io/name: gitlab-runner
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/*
An object's metadata. It takes a dict with root and, if they are not the release's, name and namespace, which
is "*" for the whole cluster. The dict may add labels and annotations, and replace the app's name with app.
*/}}
{{- define "runner.metadata" -}}
name: {{ .name | default .root.Release.Name | quote }}
{{- $namespace := .namespace | default .root.Release.Namespace }}
{{- if ne $namespace "*" }}
namespace: {{ quote $namespace }}
{{- end }}
{{ include "runner.labelsAndAnnotations" . }}
{{- end }}

{{/* An object's own entries beat the common ones, and nothing beats the selector's. */}}
{{- define "runner.labelsAndAnnotations" -}}
{{- $selector := include "runner.selector" .root | fromYaml }}
{{- with .app }}{{ $_ := set $selector "app.kubernetes.io/name" . }}{{ end }}
{{- $common := .root.Values }}
{{- $helm := dict "app.kubernetes.io/managed-by" .root.Release.Service -}}
labels: {{- include "runner.textMap" (list $common.commonLabels $helm .labels $selector) | nindent 2 }}
{{- if or $common.commonAnnotations .annotations }}
annotations: {{- include "runner.textMap" (list $common.commonAnnotations .annotations) | nindent 2 }}
{{- end }}
{{- end }}

{{/* Merges a list of maps, of which the last wins. Values become text: --set makes 42 a number. */}}
{{- define "runner.textMap" -}}
{{- $merged := dict }}
{{- range . }}
  {{- range $key, $value := . }}
    {{- $_ := set $merged $key (ternary $value (toJson $value) (kindIs "string" $value)) }}
    {{- if kindIs "invalid" $value }}{{ $_ := unset $merged $key }}{{ end }}
  {{- end }}
{{- end }}
{{- toYaml $merged }}
{{- end }}

{{/* Not empty if the chart makes the account. A release from an earlier chart may lack the value. */}}
{{- define "runner.createsServiceAccount" -}}
{{- if ne (toString .Values.serviceAccount.create) "false" }}true{{ end }}
{{- end }}

{{- define "runner.serviceAccount" -}}
{{- if include "runner.createsServiceAccount" . }}
  {{- .Values.serviceAccount.name | default .Release.Name }}
{{- else }}
  {{- required "set serviceAccount.name to an existing account, since serviceAccount.create is false" .Values.serviceAccount.name }}
{{- end }}
{{- end }}

{{/* No namespace has a dot in its name, so no two releases share this. */}}
{{- define "runner.poolOwner" -}}
gitlab-runner.{{ .Release.Namespace }}.{{ .Release.Name }}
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
keep_failed_pods_for: {{ not (empty .keep_failed_pods_for) }}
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
