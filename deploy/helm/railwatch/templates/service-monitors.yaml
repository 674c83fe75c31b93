{{- $monitor := .Values.serviceMonitor }}
{{- $security := .Values.security }}
{{- /* Two jobs, since a rule knows an agent that has never answered by the company that it keeps. */}}
{{- $instances := dict "agent" "__meta_kubernetes_pod_node_name" }}
{{- if .Values.cluster.enabled }}{{ $_ := set $instances "cluster" "__meta_kubernetes_pod_name" }}{{ end }}
{{- if $monitor.enabled }}
{{- range $component, $instance := $instances }}
{{- $name := print (include "railwatch.name" $) "-" $component }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata: {{- include "railwatch.metadata" (dict "root" $ "name" $name "component" $component "labels" $monitor.labels) | nindent 2 }}
spec:
  {{- with $monitor.discoveryRole }}
  serviceDiscoveryRole: {{ . }}
  {{- end }}
  selector:
    matchLabels: {{- include "railwatch.selector" (list $ $component) | nindent 6 }}
  endpoints:
    - port: railwatch
      scheme: {{ include "railwatch.scheme" $ }}
      interval: {{ $monitor.interval }}
      honorLabels: true
      {{- with $security.tlsSecret }}
      tlsConfig:
        serverName: {{ include "railwatch.serverName" $ }}
        ca: {secret: {name: {{ quote . }}, key: ca.crt}}
        cert: {secret: {name: {{ quote $security.clientSecret }}, key: tls.crt}}
        keySecret: {name: {{ quote $security.clientSecret }}, key: tls.key}
      {{- end }}
      {{- with and (eq $component "cluster") $security.tokenSecret }}
      authorization:
        credentials: {name: {{ quote . }}, key: token}
      {{- end }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ $name }}}
        - {action: replace, targetLabel: instance, sourceLabels: [{{ $instance }}]}
        # A new pod would start every series anew, and an idle GPU's dcgm-exporter series would name the agent's pod.
        - {action: labeldrop, regex: pod|container|namespace|service|endpoint}
        {{- with $monitor.relabelings }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
{{- end }}
