# A Secret, because a config may hold the keys of a cache.
apiVersion: v1
kind: Secret
metadata:
  name: {{ .Release.Name }}-config
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "runner.labels" . | nindent 4 }}
data:
  config.toml: {{ tpl .Values.config . | b64enc }}
