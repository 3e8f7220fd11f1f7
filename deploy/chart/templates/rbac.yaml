{{- $account := include "runner.serviceAccount" . }}
{{- if include "runner.createsServiceAccount" . }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "runner.metadata" (dict "root" $ "name" $account "annotations" .Values.serviceAccount.annotations) | nindent 2 }}
{{- else if .Values.serviceAccount.annotations }}
{{- fail "serviceAccount.annotations cannot be set on an existing account; annotate it yourself" }}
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
  {{- include "runner.metadata" (dict "root" $ "name" $name "namespace" $namespace) | nindent 2 }}
rules: {{- toYaml $rules | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  {{- include "runner.metadata" (dict "root" $ "name" $name "namespace" $namespace) | nindent 2 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ quote $account }}
    namespace: {{ $.Release.Namespace | quote }}
{{- end }}
{{- end }}
