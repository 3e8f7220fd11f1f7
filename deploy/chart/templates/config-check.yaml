{{- /* With --reuse-values, a release from an earlier chart has no such value. */}}
{{- if ne (toString .Values.checkConfig) "false" }}
{{- $name := print .Release.Name "-check" }}
{{- /* The Deployment's selector must not match the check's pod. */}}
{{- $object := dict "root" $ "name" $name "app" "gitlab-runner-check" }}
{{- $hook := dict "helm.sh/hook" "pre-upgrade" "helm.sh/hook-delete-policy" "before-hook-creation,hook-succeeded" }}
# The new config is checked in a copy, before the upgrade has changed anything.
apiVersion: v1
kind: Secret
metadata:
  {{- include "runner.metadata" (merge (dict "annotations" (merge (dict "helm.sh/hook-weight" "-1") $hook)) $object) | nindent 2 }}
data:
  config.toml: {{ include "runner.config" . | b64enc }}
---
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "runner.metadata" (merge (dict "annotations" (merge (dict "helm.sh/hook-output-log-policy" "hook-failed") $hook)) $object) | nindent 2 }}
spec:
  backoffLimit: 0
  activeDeadlineSeconds: 600
  ttlSecondsAfterFinished: 3600
  template:
    metadata:
      {{- include "runner.labelsAndAnnotations" (merge (dict "labels" .Values.podLabels "annotations" .Values.podAnnotations) $object) | nindent 6 }}
    spec:
      restartPolicy: Never
      # It calls nobody. The manager's account serves only if it is sure to exist, for its pull Secrets.
      {{- $account := include "runner.serviceAccount" . }}
      {{- if or (not (include "runner.createsServiceAccount" .)) (lookup "v1" "ServiceAccount" .Release.Namespace $account) }}
      serviceAccountName: {{ quote $account }}
      {{- end }}
      automountServiceAccountToken: false
      containers:
        - name: lint
          # lint only warns of an entry that takes no jobs, since a template has no token. Here it is a fault.
          args:
            - sh
            - -c
            - |
              report=$(gitlab-runner lint --config /config/config.toml 2>&1)
              status=$?
              printf '%s\n' "$report"
              case $report in *"is skipped"* | *"takes no jobs"* | *"no [[runners]] entry"*)
                echo "error: the config needs an entry, and each entry must be able to take jobs"
                status=1
              esac
              exit $status
          {{- include "runner.container" . | nindent 10 }}
      {{- include "runner.podSpec" (list . $name) | nindent 6 }}
{{- end }}
