# A Secret, because a config may hold the keys of a cache.
apiVersion: v1
kind: Secret
metadata:
  {{- include "runner.metadata" (dict "root" $ "name" (print .Release.Name "-config")) | nindent 2 }}
data:
  config.toml: {{ include "runner.config" . | b64enc }}
