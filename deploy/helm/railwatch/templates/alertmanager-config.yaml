{{- $config := .Values.alertmanagerConfig }}
{{- if $config.enabled }}
{{- /* An alert that this route matches never reaches Alertmanager's default receiver. */}}
{{- if not (and $config.receivers.pages $config.receivers.tickets) }}
{{- fail "alertmanagerConfig.receivers needs pages and tickets, or those alerts would reach no one" }}
{{- end }}
{{- $receivers := dict "railwatch-pages" $config.receivers.pages "railwatch-tickets" $config.receivers.tickets "railwatch-jobs" ($config.receivers.jobs | default $config.receivers.tickets) }}
{{- $spec := .Files.Get "files/routing.yml" | fromYaml }}
{{- range $spec.receivers }}
{{- $_ := merge . (get $receivers .name | default dict) }}
{{- end }}
apiVersion: monitoring.coreos.com/v1alpha1
kind: AlertmanagerConfig
metadata: {{- include "railwatch.metadata" (dict "root" . "name" (include "railwatch.name" .) "component" "routes" "labels" $config.labels) | nindent 2 }}
{{- /* toYaml leaves the match type = unquoted, which YAML 1.1 readers refuse. */}}
spec: {{- toPrettyJson $spec | nindent 2 }}
{{- end }}
