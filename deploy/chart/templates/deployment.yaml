apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "runner.metadata" (dict "root" $) | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "runner.selector" . | nindent 6 }}
  # The old manager stops asking for jobs only once the new one is ready.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      {{- /* A manager reads [session_server] only as it starts, so a change must replace the pod. */}}
      {{- $annotations := deepCopy (.Values.podAnnotations | default dict) }}
      {{- with include "runner.sessionServer" . }}{{ $_ := set $annotations "checksum/session-server" (sha256sum .) }}{{ end }}
      {{- include "runner.labelsAndAnnotations" (dict "root" $ "labels" .Values.podLabels "annotations" $annotations) | nindent 6 }}
    spec:
      serviceAccountName: {{ include "runner.serviceAccount" . | quote }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds | int }}
      containers:
        - name: manager
          # The system ID is saved beside the config, and the mounted config is read-only. With the link,
          # a container that restarts keeps its ID and so resumes its jobs at once.
          args:
            - sh
            - -c
            - ln -sf /config/config.toml "$CONFIG_FILE" && exec gitlab-runner run --listen-address :9252
          ports:
            - {name: metrics, containerPort: 9252}
            {{- if include "runner.sessionServer" . }}
            - {name: session, containerPort: 8093}
            {{- end }}
          readinessProbe:
            httpGet: {path: /health/ready, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          # This answers while GitLab or the API server is away, which a restart would not fix.
          livenessProbe:
            httpGet: {path: /debug/process/state, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          {{- include "runner.container" . | nindent 10 }}
      {{- include "runner.podSpec" (list . (print .Release.Name "-config")) | nindent 6 }}
      {{- with .Values.topologySpreadConstraints }}
      topologySpreadConstraints:
        {{- $managers := dict "labelSelector" (dict "matchLabels" (include "runner.selector" $ | fromYaml)) }}
        {{- range . }}
        - {{ ternary . (merge (dict) . $managers) (hasKey . "labelSelector") | toJson }}
        {{- end }}
      {{- end }}
