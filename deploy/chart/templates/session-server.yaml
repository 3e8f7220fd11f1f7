{{- if include "runner.sessionServer" . }}
{{- $service := .Values.sessionServer.service | default dict }}
apiVersion: v1
kind: Service
metadata:
  {{- include "runner.metadata" (dict "root" $ "name" (print .Release.Name "-session") "annotations" $service.annotations) | nindent 2 }}
spec:
  type: {{ $service.type | default "ClusterIP" }}
  selector: {{- include "runner.selector" . | nindent 4 }}
  ports:
    - {name: session, port: {{ $service.port | default 8093 | int }}, targetPort: session}
  {{- with $service.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{ toJson . }}
  {{- end }}
{{- end }}
