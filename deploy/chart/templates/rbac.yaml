apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "runner.metadata" . | nindent 2 }}
  {{- with .Values.serviceAccount.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- range $namespace, $rules := include "runner.rules" . | fromYaml }}
{{- $everywhere := eq $namespace "*" }}
{{- if and $.Values.rbac.create (or $.Values.rbac.clusterRole (not $everywhere)) }}
{{- $kind := ternary "ClusterRole" "Role" $everywhere }}
{{- /* Releases in two namespaces may have one name. */}}
{{- $name := printf "gitlab-runner:%s:%s" $.Release.Namespace $.Release.Name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- if not $everywhere }}
  namespace: {{ $namespace | quote }}
  {{- end }}
  labels: {{- include "runner.labels" $ | nindent 4 }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if not $everywhere }}
  namespace: {{ $namespace | quote }}
  {{- end }}
  labels: {{- include "runner.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ $.Release.Name | quote }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
