{{- $rule := .Values.prometheusRule }}
{{- if $rule.enabled }}
{{- /* The monitors name a target by its node or pod, which is no address of a page. */}}
{{- $scheme := include "railwatch.scheme" . }}
{{- $web := printf "%s://{{ $labels.web }}:%d" $scheme (int .Values.agent.port) }}
{{- if .Values.cluster.enabled }}{{ $web = printf "%s://%s:%d" $scheme (include "railwatch.serverName" .) (int .Values.cluster.port) }}{{ end }}
{{- $web = $rule.webUrl | trimSuffix "/" | default $web }}
{{- range $path, $_ := .Files.Glob "files/rules/*.yml" }}
{{- $name := print (include "railwatch.name" $) "-" (base $path | trimSuffix ".yml") }}
{{- $groups := $.Files.Get $path | replace "http://{{ $labels.web }}" $web }}
{{- with $rule.runbookUrl }}{{ $groups = replace "{{ $externalURL }}/user/runbooks.html" . $groups }}{{ end }}
{{- $spec := fromYaml $groups }}
{{- /* The operator lets an AlertmanagerConfig match only alerts that name its namespace. */}}
{{- range $spec.groups }}{{ range .rules }}{{ if .alert }}{{ $_ := set .labels "namespace" $.Release.Namespace }}{{ end }}{{ end }}{{ end }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata: {{- include "railwatch.metadata" (dict "root" $ "name" $name "component" "rules" "labels" $rule.labels) | nindent 2 }}
spec: {{- toYaml $spec | nindent 2 }}
{{- else }}
{{- fail "files/rules has no rules: it is a link into the repository, so copy the chart with `helm package`" }}
{{- end }}
{{- end }}
