{{/* The [session_server] table, or nothing. A release from an earlier chart may lack these values. */}}
{{- define "runner.sessionServer" -}}
{{- $server := .Values.sessionServer | default dict }}
{{- if $server.enabled }}
{{- if gt (int .Values.replicas) 1 }}
  {{- fail "sessionServer needs replicas: 1, since GitLab must reach the very manager that took a job" }}
{{- end }}

[session_server]
  listen_address = ":8093"
  advertise_address = {{ required "set sessionServer.advertiseAddress to the host and port at which GitLab reaches the Service" $server.advertiseAddress | toJson }}
  session_timeout = {{ $server.timeout | int }}
{{ end }}
{{- end }}

{{/* The whole config.toml. */}}
{{- define "runner.config" -}}
{{- $config := tpl .Values.config . }}
{{- $table := include "runner.sessionServer" . }}
{{- if and $table (hasKey (fromToml $config) "session_server") }}
  {{- fail "take [session_server] out of config: with sessionServer.enabled, the chart writes that table" }}
{{- end }}
{{- print $config $table }}
{{- end }}
