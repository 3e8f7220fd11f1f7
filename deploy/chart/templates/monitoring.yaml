{{- if .Values.monitoring.podMonitor }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  {{- include "runner.metadata" (dict "root" $ "labels" .Values.monitoring.labels) | nindent 2 }}
spec:
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "runner.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
{{- end }}
{{- if .Values.monitoring.rules }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "runner.metadata" (dict "root" $ "labels" .Values.monitoring.labels) | nindent 2 }}
spec: {{- .Files.Get "monitoring/alerts.yaml" | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "runner.metadata" (dict "root" $ "labels" (dict "grafana_dashboard" "1")) | nindent 2 }}
data:
  gitlab-runner.json: {{ .Files.Get "monitoring/dashboard.json" | quote }}
{{- end }}
