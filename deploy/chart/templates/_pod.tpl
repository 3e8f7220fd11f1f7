{{/* The tokens by the variable that holds each: {NAME: {secret, key}}. */}}
{{- define "runner.tokens" -}}
{{- $tokens := dict }}
{{- with .Values.tokenSecret }}
  {{- $_ := set $tokens "CI_SERVER_TOKEN" (dict "secret" . "key" "runner-token") }}
{{- end }}
{{- range $name, $source := .Values.tokens }}
  {{- if hasKey $tokens $name }}{{ fail (print "tokens." $name " is already set by tokenSecret") }}{{ end }}
  {{- $_ := set $tokens $name (dict "secret" $source.secret "key" ($source.key | default "runner-token")) }}
{{- end }}
{{- if not $tokens }}{{ fail "set tokenSecret to a Secret with the key runner-token, or set tokens" }}{{ end }}
{{- toYaml $tokens }}
{{- end }}

{{/* What the manager's container and the config check have in common, so that both read a config alike. */}}
{{- define "runner.container" -}}
image: {{ required "set image to what `make image` has pushed" .Values.image | quote }}
imagePullPolicy: {{ .Values.imagePullPolicy }}
env:
  - name: HOME
    value: /home/gitlab-runner
  - name: CONFIG_FILE
    value: /home/gitlab-runner/.gitlab-runner/config.toml
  - name: CONFIG_VARIABLES_DIR
    value: /var/run/gitlab-runner/tokens
  {{- /* For scripts, and for an image that does not read the tokens' files. */}}
  {{- range $name, $source := include "runner.tokens" . | fromYaml }}
  - name: {{ quote $name }}
    valueFrom:
      secretKeyRef: {name: {{ quote $source.secret }}, key: {{ quote $source.key }}}
  {{- end }}
  - name: POD_NAME
    valueFrom: {fieldRef: {fieldPath: metadata.name}}
  - name: POD_NAMESPACE
    valueFrom: {fieldRef: {fieldPath: metadata.namespace}}
  - name: POOL_OWNER_SECRET
    value: {{ include "runner.poolOwner" . }}
  {{- with .Values.env }}{{ toYaml . | nindent 2 }}{{ end }}
{{- with .Values.envFrom }}
envFrom: {{- toYaml . | nindent 2 }}
{{- end }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
volumeMounts:
  - {name: config, mountPath: /config, readOnly: true}
  - {name: runner-token-files, mountPath: /var/run/gitlab-runner/tokens, readOnly: true}
  - {name: state, mountPath: /home/gitlab-runner/.gitlab-runner}
  - {name: tmp, mountPath: /tmp}
  {{- if .Values.certsSecret }}
  - {name: certs, mountPath: /home/gitlab-runner/.gitlab-runner/certs, readOnly: true}
  {{- end }}
  {{- with .Values.volumeMounts }}{{ toYaml . | nindent 2 }}{{ end }}
{{- end }}

{{/* What their pods have in common. It takes the root context, and the name of the Secret with the config. */}}
{{- define "runner.podSpec" -}}
{{- $config := index . 1 }}
{{- with first . -}}
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
enableServiceLinks: false
volumes:
  - {name: config, secret: {secretName: {{ quote $config }}}}
  - name: runner-token-files
    projected:
      sources:
        {{- /* A variable in env replaces the chart's, and a file would beat it. */}}
        {{- $tokens := include "runner.tokens" . | fromYaml }}
        {{- range .Values.env }}{{ $_ := unset $tokens .name }}{{ end }}
        {{- range $name, $source := $tokens }}
        - secret: {name: {{ quote $source.secret }}, items: [{key: {{ quote $source.key }}, path: {{ quote $name }}}]}
        {{- else }} []
        {{- end }}
  - {name: state, emptyDir: {}}
  - {name: tmp, emptyDir: {}}
  {{- with .Values.certsSecret }}
  - {name: certs, secret: {secretName: {{ quote . }}}}
  {{- end }}
  {{- with .Values.volumes }}{{ toYaml . | nindent 2 }}{{ end }}
{{- with .Values.imagePullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $key, $value := pick .Values "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- if $value }}
{{ $key }}: {{- toYaml $value | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
