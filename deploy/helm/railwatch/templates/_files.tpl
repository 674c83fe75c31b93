{{/*
The files in /etc/railwatch/settings, as a ConfigMap's data. Settings go in a file because Kubernetes would
expand $(NAME) in an argument.
*/}}

{{- define "railwatch.agentFiles" -}}
{{- $agent := .Values.agent -}}
{{- $chart := dict "listen" (print ":" $agent.port) "state_dir" "/var/lib/railwatch" -}}
{{- if $agent.hostPaths.sysfs }}{{ $_ := set $chart "sysfs_root" "/host/sys" }}{{ end -}}
{{- if $agent.hostPaths.podResources }}{{ $_ := set $chart "kubelet_socket" "/host/pod-resources/kubelet.sock" }}{{ end -}}
{{- if $agent.hostPaths.podLogs }}{{ $_ := set $chart "pod_logs_dir" "/host/pod-logs" }}{{ end -}}
{{- if eq $agent.driver.source "host" }}{{ $_ := set $chart "nvml_library" (print "/host/driver/" $agent.driver.library) }}{{ end -}}
{{- if .Values.security.agentAdminTokenSecret }}{{ $_ := set $chart "admin_token_file" "/etc/railwatch/agent-admin/token" }}{{ end -}}
{{ include "railwatch.files" (list . "agent" $chart) }}
{{- end }}

{{- define "railwatch.clusterFiles" -}}
{{- $cluster := .Values.cluster -}}
{{- $chart := dict
  "listen" (print ":" $cluster.port)
  "state_dir" "/var/lib/railwatch"
  "kubeconfig" "in-cluster"
  "kubernetes_agents" (include "railwatch.agentName" .)
  "kubernetes_lease" (include "railwatch.name" .)
  "kubernetes_publish" $cluster.publish
  "dry_run" $cluster.dryRun
-}}
{{- if has "verify" $cluster.publish }}{{ $_ := set $chart "require_verify" true }}{{ end -}}
{{- if $cluster.fabricConfigMap }}{{ $_ := set $chart "fabric_file" "/etc/railwatch/fabric/fabric" }}{{ end -}}
{{- if .Values.security.adminTokenSecret }}{{ $_ := set $chart "admin_token_file" "/etc/railwatch/admin/token" }}{{ end -}}
{{- if .Values.security.agentAdminTokenSecret }}{{ $_ := set $chart "agent_admin_token_file" "/etc/railwatch/agent-admin/token" }}{{ end -}}
{{- if .Values.security.tokenSecret }}{{ $_ := set $chart "bearer_token_file" "/etc/railwatch/token/token" }}{{ end -}}
{{- if .Values.security.tlsSecret -}}
{{- $_ := set $chart "client_config_file" "/etc/railwatch/settings/agents.yaml" -}}
{{- $tls := dict
  "server_name" (include "railwatch.serverName" .)
  "ca_file" "/etc/railwatch/tls/ca.crt"
  "cert_file" "/etc/railwatch/client/tls.crt"
  "key_file" "/etc/railwatch/client/tls.key"
-}}
{{- /* The token is never sent to an agent. client.yaml is for commands that call this service. */ -}}
agents.yaml: |
  tls_config: {{ toJson $tls }}
client.yaml: |
  tls_config: {{ toJson $tls }}
  {{- if .Values.security.tokenSecret }}
  authorization:
    credentials_file: /etc/railwatch/token/token
  {{- end }}
{{ end -}}
{{ include "railwatch.files" (list . "cluster" $chart) }}
{{- end }}

{{/* Takes (list $ COMPONENT SETTINGS), where SETTINGS follow from the chart's other values. */}}
{{- define "railwatch.files" -}}
{{- $root := first . -}}
{{- $component := index . 1 -}}
{{- $settings := last . -}}
{{- if $root.Values.security.tlsSecret -}}
{{- $_ := set $settings "web_config_file" "/etc/railwatch/settings/web.yaml" -}}
web.yaml: |
  tls_server_config:
    cert_file: /etc/railwatch/tls/tls.crt
    key_file: /etc/railwatch/tls/tls.key
    client_ca_file: /etc/railwatch/tls/ca.crt
    client_auth_type: {{ if $settings.bearer_token_file }}VerifyClientCertIfGiven{{ else }}RequireAndVerifyClientCert{{ end }}
    {{- /* Never the servers' own name: every node has that pair. */}}
    client_allowed_sans: {{ toJson $root.Values.security.clientNames }}
{{ end -}}
{{- range $name, $value := (get $root.Values $component).settings -}}
  {{- if hasKey $settings $name -}}
    {{- fail (printf "%s.settings.%s is set by the chart, from its other values" $component $name) -}}
  {{- end -}}
  {{- $_ := set $settings $name $value -}}
{{- end -}}
railwatch.yaml: | {{- toYaml $settings | nindent 2 }}
{{- end }}
