{{- define "gitlab-runner.serviceAccountName" }}{{ quote .Release.Name }}{{ end }}
