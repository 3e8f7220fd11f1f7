apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "runner.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "runner.selector" . | nindent 6 }}
  # The old manager stops asking for jobs only once the new one is ready.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  template:
    metadata:
      labels:
        {{- include "runner.labels" . | nindent 8 }}
        {{- with .Values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name | quote }}
      terminationGracePeriodSeconds: {{ .Values.terminationGracePeriodSeconds | int }}
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      enableServiceLinks: false
      containers:
        - name: manager
          image: {{ required "set image to what `make image` has pushed" .Values.image | quote }}
          imagePullPolicy: {{ .Values.imagePullPolicy }}
          # The system ID is saved beside the config, and the mounted config is read-only. With the link,
          # a container that restarts keeps its ID and so resumes its jobs at once.
          args:
            - sh
            - -c
            - ln -sf /config/config.toml "$CONFIG_FILE" && exec gitlab-runner run --listen-address :9252
          env:
            - name: HOME
              value: /home/gitlab-runner
            - name: CONFIG_FILE
              value: /home/gitlab-runner/.gitlab-runner/config.toml
            - name: CI_SERVER_TOKEN
              valueFrom:
                secretKeyRef:
                  name: {{ required "set tokenSecret to a Secret with the key runner-token" .Values.tokenSecret | quote }}
                  key: runner-token
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_NAMESPACE
              valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
            {{- with .Values.env }}{{ toYaml . | nindent 12 }}{{ end }}
          {{- with .Values.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            - {name: metrics, containerPort: 9252}
          readinessProbe:
            httpGet: {path: /health/ready, port: metrics}
            periodSeconds: 3
            timeoutSeconds: 3
          # This answers while GitLab or the API server is away, which a restart would not mend.
          livenessProbe:
            httpGet: {path: /debug/process/state, port: metrics}
            periodSeconds: 20
            timeoutSeconds: 10
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: state, mountPath: /home/gitlab-runner/.gitlab-runner}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.certsSecret }}
            - {name: certs, mountPath: /home/gitlab-runner/.gitlab-runner/certs, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - {name: config, secret: {secretName: {{ .Release.Name }}-config}}
        - {name: state, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- with .Values.certsSecret }}
        - {name: certs, secret: {secretName: {{ quote . }}}}
        {{- end }}
        {{- with .Values.volumes }}{{ toYaml . | nindent 8 }}{{ end }}
      {{- with .Values.imagePullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{ $key }}: {{- toYaml $value | nindent 8 }}
      {{- end }}
      {{- end }}
