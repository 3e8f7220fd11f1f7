{{- if ternary .Values.poolOwner .Values.rbac.create (kindIs "bool" .Values.poolOwner) }}
{{- $namespaces := dict }}
{{- range (tpl .Values.config . | fromToml).runners }}
  {{- $kubernetes := .kubernetes | default dict }}
  {{- /* With host or context, the pool may be in another cluster. */}}
  {{- if and (include "runner.features" $kubernetes | fromYaml).autoscaler (not (or $kubernetes.host $kubernetes.context)) }}
    {{- $_ := set $namespaces ($kubernetes.namespace | default "default") true }}
  {{- end }}
{{- end }}
{{- range $namespace, $_ := omit $namespaces .Release.Namespace }}
---
# This owns the pools in its namespace, so that they go with the release. It holds nothing. It is a Secret
# because the manager may read those already.
apiVersion: v1
kind: Secret
metadata:
  {{- include "runner.metadata" (dict "root" $ "name" (include "runner.poolOwner" $) "namespace" $namespace) | nindent 2 }}
{{- end }}
{{- end }}
