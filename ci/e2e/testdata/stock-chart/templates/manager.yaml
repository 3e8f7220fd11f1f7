apiVersion: v1
kind: ConfigMap
metadata: {name: {{ .Release.Name }}}
data:
  config.template.toml: {{ tpl .Values.runners.config . | quote }}
  config.toml: |
    shutdown_timeout = 0
    concurrent = 10
    check_interval = 3
    log_level = "info"
    listen_address = ":9252"
  entrypoint: |
    set -e
    cp /configmaps/config.toml ~/.gitlab-runner/
    export CI_SERVER_TOKEN=$(</secrets/runner-token) REGISTRATION_TOKEN=$(</secrets/runner-registration-token)
    export CACHE_S3_ACCESS_KEY=$(</secrets/accesskey) CACHE_S3_SECRET_KEY=$(</secrets/secretkey)
    unset REGISTER_LOCKED RUNNER_TAG_LIST
    sh -c '/entrypoint register --name={{ .Values.runners.name }} --template-config /configmaps/config.template.toml --non-interactive & wait $!'
    exec /entrypoint run --user=gitlab-runner --working-directory=/home/gitlab-runner
  check-live: |
    set -e
    /usr/bin/pgrep -f 'gitlab.*runner'
    said=$(timeout "$1" gitlab-runner verify --url= 2>&1)
    grep -E 'is (alive|valid)' <<<"$said"
---
apiVersion: apps/v1
kind: Deployment
metadata: {name: {{ .Release.Name }}}
spec:
  selector: {matchLabels: {app: {{ .Release.Name }}}}
  template:
    metadata: {labels: {app: {{ .Release.Name }}}}
    spec:
      serviceAccountName: {{ .Release.Name }}
      securityContext: {runAsUser: 100, fsGroup: 65533}
      terminationGracePeriodSeconds: 3600
      containers:
        - name: manager
          image: {{ .Values.image.registry }}/{{ .Values.image.image }}:{{ .Values.image.tag }}
          command: [/usr/bin/dumb-init, --, /bin/bash, /configmaps/entrypoint]
          env:
            - {name: CI_SERVER_URL, value: {{ quote .Values.gitlabUrl }}}
            - {name: RUNNER_EXECUTOR, value: kubernetes}
            - {name: REGISTER_LOCKED, value: "true"}
            - {name: RUNNER_TAG_LIST, value: ""}
          securityContext: {allowPrivilegeEscalation: false, runAsNonRoot: true, capabilities: {drop: [ALL]}}
          lifecycle: {preStop: {exec: {command: [/entrypoint, unregister, --all-runners]}}}
          readinessProbe:
            exec: {command: [/usr/bin/pgrep, gitlab.*runner]}
            timeoutSeconds: 4
            {{- toYaml .Values.readinessProbe | nindent 12 }}
          volumeMounts:
            - {name: secrets, mountPath: /secrets}
            - {name: configmaps, mountPath: /configmaps}
            - {name: home, mountPath: /home/gitlab-runner/.gitlab-runner}
            - {name: certs, mountPath: /home/gitlab-runner/.gitlab-runner/certs/, readOnly: true}
      volumes:
        - {name: configmaps, configMap: {name: {{ .Release.Name }}}}
        - {name: home, emptyDir: {medium: Memory}}
        - {name: certs, secret: {secretName: {{ .Values.certsSecretName }}}}
        - name: secrets
          projected:
            sources:
              - secret: {name: {{ .Values.runners.secret }}}
              - secret: {name: {{ .Values.runners.cache.secretName }}}
