{{/* The cluster service's name, and the stem of all others. A release's name need not be valid for a Service,
  and a StatefulSet's may have 52 characters. */}}
{{- define "railwatch.name" -}}
{{- $name := .Release.Name | replace "." "-" -}}
{{- ternary $name (print "railwatch-" $name) (hasPrefix "railwatch" $name) | trunc 52 | trimAll "-" -}}
{{- end }}

{{- define "railwatch.agentName" -}}
{{ include "railwatch.name" . }}-agent
{{- end }}

{{/* The name in the certificate. Agents are called by address, and prove this name too. */}}
{{- define "railwatch.serverName" -}}
{{ include "railwatch.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{- define "railwatch.scheme" -}}
{{ if .Values.security.tlsSecret }}https{{ else }}http{{ end }}
{{- end }}

{{/* Takes (list $ COMPONENT). */}}
{{- define "railwatch.selector" -}}
app.kubernetes.io/name: railwatch
app.kubernetes.io/instance: {{ (first .).Release.Name | quote }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{/* Takes a dict of root, name and component, and optionally labels and namespace. */}}
{{- define "railwatch.metadata" -}}
{{- $own := include "railwatch.selector" (list .root .component) | fromYaml -}}
{{- $_ := set $own "app.kubernetes.io/version" .root.Chart.AppVersion -}}
name: {{ .name | quote }}
{{- if not .clusterWide }}
namespace: {{ .namespace | default .root.Release.Namespace | quote }}
{{- end }}
labels: {{- merge $own (.labels | default dict) | toYaml | nindent 2 }}
{{- end }}
